"""Exports Hub models to folders that package text reads: the repository's small files, and onnx/model.onnx.

    python export.py DIR [NAME...]    needs torch, transformers, onnx and huggingface_hub
"""

import shutil
import sys
from pathlib import Path

import huggingface_hub
import torch
import transformers

# The repository of each model, and whether it is a cross-encoder.
MODELS = {
    "ms-marco": ("cross-encoder/ms-marco-MiniLM-L6-v2", True),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", False),
    "multilingual-minilm": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", False),
    "distilroberta": ("sentence-transformers/all-distilroberta-v1", False),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.keywords, inputs)))[0]


def export(repository: str, is_cross_encoder: bool, folder: Path) -> None:
    files = huggingface_hub.snapshot_download(repository, allow_patterns=["*.json"])
    shutil.copytree(files, folder, ignore=shutil.ignore_patterns("*.safetensors", "*.bin"), dirs_exist_ok=True)
    kind = transformers.AutoModelForSequenceClassification if is_cross_encoder else transformers.AutoModel
    model = kind.from_pretrained(repository)
    keywords = ["input_ids", "attention_mask"] + ["token_type_ids"] * (model.config.type_vocab_size > 1)
    inputs = {keyword: torch.ones(2, 7, dtype=torch.int64) for keyword in keywords}
    inputs["attention_mask"][1, 5:] = 0  # or tracing may drop the mask
    axes = {keyword: {0: "batch_size", 1: "sequence_length"} for keyword in keywords}
    output = "logits" if is_cross_encoder else "last_hidden_state"
    axes[output] = {0: "batch_size"} if is_cross_encoder else axes["input_ids"]
    (folder / "onnx").mkdir(exist_ok=True)
    torch.onnx.export(FirstOutput(model, keywords).eval(), tuple(inputs.values()), folder / "onnx" / "model.onnx",
                      input_names=keywords, output_names=[output], dynamic_axes=axes, opset_version=17, dynamo=False)
    print("wrote", folder, flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        export(*MODELS[name], Path(sys.argv[1]) / name)
