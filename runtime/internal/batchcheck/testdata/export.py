"""Exports well-known models for `go test -tags exports ./runtime/internal/batchcheck`.

    python export.py torch DIR      needs torch, transformers, timm, onnx, onnxscript
    python export.py sklearn DIR    needs scikit-learn, skl2onnx, pandas
    python export.py boosters DIR   needs lightgbm, xgboost, onnxmltools
    python export.py published DIR  needs huggingface_hub, silero-vad (without its dependencies)
    python export.py rewritten DIR  needs onnxruntime, onnx, and the PyTorch models in DIR

Names after DIR choose among the PyTorch models.
"""

import importlib.metadata
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

TOKENS = ["input_ids", "attention_mask", "token_type_ids"]

# Published weights: the class, the repository, and how many of TOKENS the model takes.
TRAINED = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", 3),
    "cross-encoder": ("AutoModelForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2", 3),
    "distilbert": ("AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 2),
}

# Small models with random weights, which have the graph of the real ones: the class, its settings, and its inputs.
SMALL = {"vocab_size": 8192, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
UNTRAINED: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "bert": ("BertModel", SMALL, TOKENS),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 8192, "n_embd": 64, "n_layer": 2, "n_head": 4, "use_cache": False}, TOKENS[:2]),
    "modernbert": ("ModernBertModel", SMALL | {"pad_token_id": 0, "local_attention": 4}, TOKENS[:2]),
    "qwen3": ("Qwen3Model", SMALL | {"num_key_value_heads": 2, "head_dim": 16, "use_cache": False}, [*TOKENS[:2], "position_ids"]),
    "deberta": ("DebertaV2Model", SMALL | RELATIVE | {"position_buckets": 8, "share_att_key": True}, TOKENS[:2]),
    "clip-text": ("CLIPTextModelWithProjection", SMALL | {"eos_token_id": 2}, TOKENS[:2]),
}


def export_torch(folder: Path, names: list[str]) -> None:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, model: torch.nn.Module, keywords: list[str]) -> None:
            super().__init__()
            self.model, self.keywords = model, keywords

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            out = self.model(**dict(zip(self.keywords, inputs)))
            return out if torch.is_tensor(out) else out[0]

    def text_model(name: str) -> tuple[torch.nn.Module, list[str]]:
        if name in TRAINED:
            kind, repo, count = TRAINED[name]
            return getattr(transformers, kind).from_pretrained(repo), TOKENS[:count]
        kind, settings, keywords = UNTRAINED[name]
        torch.manual_seed(1)
        model_class = getattr(transformers, kind)
        return model_class(model_class.config_class(**settings)), keywords

    def build(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor], dict[int, str]]:
        if name == "vit":
            model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
            return model, {"pixel_values": torch.rand(2, 3, 224, 224)}, {0: "batch_size"}
        if name == "resnet18":
            import timm

            return timm.create_model("resnet18.a1_in1k", pretrained=True), {"x": torch.rand(2, 3, 224, 224)}, {0: "batch_size"}
        model, keywords = text_model(name)
        inputs = {keyword: torch.ones(2, 7, dtype=torch.int64) for keyword in keywords}
        inputs["attention_mask"][1, 5:] = 0  # or tracing may drop the mask
        return model, inputs, {0: "batch_size", 1: "sequence_length"}

    for dynamo in (False, True):
        for name in names or [*TRAINED, *UNTRAINED, "resnet18", "vit"]:
            model, inputs, axes = build(name)
            options: dict[str, Any]
            if dynamo:
                path = folder / f"{name}-dynamo.onnx"
                options = {"dynamic_shapes": {"inputs": tuple(axes for _ in inputs)}}
            else:
                path = folder / f"{name}-script.onnx"
                options = {"dynamic_axes": {keyword: axes for keyword in inputs}, "opset_version": 17}
            torch.onnx.export(FirstOutput(model, list(inputs)).eval(), tuple(inputs.values()), path,
                              input_names=list(inputs), output_names=["output"], dynamo=dynamo, **options)
            print("wrote", path, flush=True)


def export_sklearn(folder: Path, _: list[str]) -> None:
    import numpy as np
    import pandas as pd
    from skl2onnx import to_onnx
    from sklearn import compose, discriminant_analysis, ensemble, impute, linear_model, multioutput, neural_network, preprocessing, svm
    from sklearn.feature_extraction import text
    from sklearn.pipeline import make_pipeline

    rng = np.random.default_rng(1)
    table = pd.DataFrame({
        "age": rng.normal(40, 10, 300).astype(np.float32),
        "fare": rng.exponential(20, 300).astype(np.float32),
        "port": rng.choice(["C", "Q", "S"], 300).astype(object),
        "deck": rng.choice(["A", "B", "C", "D"], 300).astype(object),
    })
    labels = rng.choice(["no", "yes", "maybe"], 300)
    numbers = rng.normal(size=(300, 6)).astype(np.float32)
    phrases = np.array([" ".join(rng.choice(["red", "green", "blue", "sky"], 4)) for _ in labels])
    gappy = np.where(rng.random(numbers.shape) < 0.1, np.float32("nan"), numbers)

    def columns(encoder: Any) -> compose.ColumnTransformer:
        scaled = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
        return compose.ColumnTransformer([("numbers", scaled, ["age", "fare"]), ("strings", encoder, ["port", "deck"])])

    options = {"text": {text.TfidfVectorizer: {"locale": "C"}}, "multi-classifier": {"zipmap": False}}
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
    for name, model, x, y in [
        ("logistic", make_pipeline(columns(one_hot), linear_model.LogisticRegression()), table, labels),
        ("strict", make_pipeline(columns(preprocessing.OneHotEncoder()), linear_model.LogisticRegression()), table, labels),
        ("forest", make_pipeline(columns(preprocessing.OrdinalEncoder()), ensemble.RandomForestClassifier(10)), table, labels),
        ("boosted", ensemble.GradientBoostingClassifier(n_estimators=20), numbers, labels),
        ("boosted-regressor", ensemble.GradientBoostingRegressor(n_estimators=20), numbers, numbers[:, 0]),
        ("svm", make_pipeline(preprocessing.Normalizer(), svm.SVC(probability=True)), numbers, labels),
        ("text", make_pipeline(text.TfidfVectorizer(), linear_model.LogisticRegression()), phrases, labels),
        ("mlp", neural_network.MLPClassifier(max_iter=5), numbers, labels),
        ("qda", discriminant_analysis.QuadraticDiscriminantAnalysis(), numbers, labels),
        ("knn-imputer", impute.KNNImputer(n_neighbors=3), gappy, None),
        ("multi-regressor", multioutput.MultiOutputRegressor(linear_model.Ridge()), numbers, numbers[:, :2]),
        ("multi-classifier", multioutput.MultiOutputClassifier(linear_model.LogisticRegression()), numbers, (numbers[:, :2] > 0).astype(np.int64)),
    ]:
        path = folder / f"sklearn-{name}.onnx"
        path.write_bytes(to_onnx(model.fit(x, y), x[:1], options=options.get(name)).SerializeToString())
        print("wrote", path, flush=True)


def export_boosters(folder: Path, _: list[str]) -> None:
    import lightgbm
    import numpy as np
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = np.random.default_rng(1).normal(size=(300, 6)).astype(np.float32)
    two, three = (x[:, 0] > 0).astype(np.int64), x[:, :3].argmax(axis=1)
    inputs = [("x", FloatTensorType([None, 6]))]
    trees = {"n_estimators": 10, "n_jobs": 1, "verbose": -1}
    for name, model in {
        "lightgbm-binary": onnxmltools.convert_lightgbm(lightgbm.LGBMClassifier(**trees).fit(x, two), initial_types=inputs),
        "lightgbm-classes": onnxmltools.convert_lightgbm(lightgbm.LGBMClassifier(**trees).fit(x, three), initial_types=inputs, zipmap=False),
        "lightgbm-regressor": onnxmltools.convert_lightgbm(lightgbm.LGBMRegressor(**trees).fit(x, x[:, 0]), initial_types=inputs),
        "xgboost-classes": onnxmltools.convert_xgboost(xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(x, three), initial_types=inputs),
    }.items():
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        print("wrote", folder / f"{name}.onnx", flush=True)


def copy_published(folder: Path, _: list[str]) -> None:
    from huggingface_hub import hf_hub_download

    for file, name in [("model", "minilm-xenova"), ("model_quantized", "minilm-xenova-quantized")]:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), folder / f"{name}.onnx")
    package = Path(str(importlib.metadata.distribution("silero-vad").locate_file("silero_vad")))  # Importing it needs torch.
    shutil.copyfile(package / "data" / "silero_vad.onnx", folder / f"silero-{importlib.metadata.version('silero-vad')}.onnx")


def rewrite(folder: Path, _: list[str]) -> None:
    """Writes what ONNX Runtime's own tools make of two models: quantised ones, and an optimised one."""
    import numpy as np
    import onnxruntime
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            ones = np.ones((2, 9), np.int64)
            mask = np.tril(ones, 7)  # with a zero, as calibration on padded texts has
            self.feeds = ({"input_ids": np.random.default_rng(seed).integers(0, 8192, (2, 9)), "attention_mask": mask, "token_type_ids": ones}
                          for seed in range(4))

        def get_next(self) -> dict[str, Any] | None:
            return next(self.feeds, None)

    bert = folder / "bert-script.onnx"
    quantization.quantize_static(bert, folder / "bert-qdq.onnx", Samples(), op_types_to_quantize=["MatMul", "Gemm", "Gather"])
    quantization.quantize_static(bert, folder / "bert-qoperator.onnx", Samples(), quant_format=quantization.QuantFormat.QOperator,
                                 activation_type=quantization.QuantType.QUInt8)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "resnet18-optimized.onnx")
    onnxruntime.InferenceSession(folder / "resnet18-script.onnx", options)


KINDS: dict[str, Callable[[Path, list[str]], None]] = {
    "torch": export_torch, "sklearn": export_sklearn, "boosters": export_boosters, "published": copy_published, "rewritten": rewrite,
}

if __name__ == "__main__":
    target = Path(sys.argv[2])
    target.mkdir(parents=True, exist_ok=True)
    KINDS[sys.argv[1]](target, sys.argv[3:])
