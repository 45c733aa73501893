"""The two ways to run a bundle's graphs: `loop` on the CPU, `bound` on CUDA."""
