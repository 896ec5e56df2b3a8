"""Embeds private text with a private model. docs/functions.md says where to get its two files."""

import numpy as np
import onnxruntime
from tokenizers import Padding, Tokenizer, Truncation

MAX_TOKENS = 256

# This runs once, and every call starts from a copy of the result.
model = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
tokenizer = Tokenizer.from_file("tokenizer.json").compile()


def handler(event: dict[str, list[str]]) -> dict[str, list[list[float]]]:
    encodings = tokenizer.encode_batch(
        event["texts"], padding=Padding(), truncation=Truncation(MAX_TOKENS)
    )
    ids = np.array([it.ids for it in encodings], dtype=np.int64)
    mask = np.array([it.attention_mask for it in encodings], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (tokens,) = model.run(["last_hidden_state"], inputs)

    # The direction of the mean of a text's tokens.
    sums = (tokens * mask[:, :, np.newaxis]).sum(axis=1)
    return {"embeddings": (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()}
