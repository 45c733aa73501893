"""Runs in KServe's own environment: reads a request from stdin, and prints what each call gave."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def ask(url, model, token, request):
    headers = {"Authorization": f"Bearer {token}"}
    async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
        gave = {
            "live": await client.is_server_live(url, {"Accept": "application/json"}),
            "ready": await client.is_model_ready(url, model, headers),
            **await client.infer(url, {"instances": request["instances"]}, model, headers),
            **await client.explain(url, model, request, headers),
        }
        try:
            await client.explain(url, model, request | {"parameters": {"target": "cat"}}, headers)
        except httpx.HTTPStatusError as error:
            gave["error"] = str(error)
    pixels = np.array(request["instances"], np.uint8)
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        gave["v2 probes"] = [
            await client.is_server_live(url),
            await client.is_server_ready(url),
            await client.is_model_ready(url, model, headers),
        ]
        for binary in (True, False):
            image = InferInput("image", [*pixels.shape], "UINT8")
            image.set_data_from_numpy(pixels, binary_data=binary)
            answer = await client.infer(url, InferRequest(model, [image]), model, dict(headers))
            gave[f"v2 binary={binary}"] = answer.get_output_by_name("image").as_numpy().tolist()
    return gave


if __name__ == "__main__":
    print(json.dumps(asyncio.run(ask(**json.load(sys.stdin)))))
