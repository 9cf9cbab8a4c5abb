"""Calls a server of MiniLM with OpenAI's client. The arguments are its address and its key."""

import sys

import numpy as np
import openai

TEXTS = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose."]

client = openai.OpenAI(base_url=f"http://{sys.argv[1]}/v1", api_key=sys.argv[2])
model = client.models.list().data[0].id
answer = client.embeddings.create(model=model, input=TEXTS)
vectors = np.array([item.embedding for item in answer.data])
assert vectors.shape == (3, 384) and answer.usage.prompt_tokens == 9 + 9 + 6
np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3

plain = client.embeddings.create(model=model, input=TEXTS[0], encoding_format="float")
np.testing.assert_allclose(plain.data[0].embedding, vectors[0], atol=1e-5)
assert len(client.embeddings.create(model=model, input=[[101, 4937, 102]], dimensions=64).data[0].embedding) == 64

for caller, text, refusal in [(client, "", openai.BadRequestError), (client.with_options(api_key="wrong"), "a", openai.AuthenticationError)]:
    try:
        caller.embeddings.create(model=model, input=text)
    except refusal as error:
        assert error.type == "invalid_request_error"
    else:
        raise AssertionError(f"there was no {refusal}")
