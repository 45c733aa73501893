"""`cfx bench`: time a bundle on this machine, alone or against an older one."""
