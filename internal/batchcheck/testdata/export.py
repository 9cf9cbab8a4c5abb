"""Exports well-known models for `go test -tags exports ./internal/batchcheck`.

    python export.py torch DIR     needs torch, transformers, timm, onnx, onnxscript
    python export.py sklearn DIR   needs scikit-learn, skl2onnx, pandas
    python export.py published DIR needs huggingface_hub, silero-vad (without its dependencies)

Names after DIR choose among the PyTorch models.
"""

import importlib.util
import pathlib
import shutil
import sys

TEXT = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", 3),
    "cross-encoder": ("AutoModelForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2", 3),
    "distilbert": ("AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 2),
}


def export_torch(folder, names):
    import timm
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, model, keywords):
            super().__init__()
            self.model, self.keywords = model, keywords

        def forward(self, *inputs):
            out = self.model(**dict(zip(self.keywords, inputs)))
            return out if torch.is_tensor(out) else out[0]

    def build(name):
        if name in TEXT:
            kind, repo, count = TEXT[name]
            keywords = ["input_ids", "attention_mask", "token_type_ids"][:count]
            inputs = [torch.ones(2, 7, dtype=torch.int64) for _ in keywords]
            inputs[1][1, 5:] = 0  # or tracing may drop the mask
            model = getattr(transformers, kind).from_pretrained(repo)
            return model, keywords, inputs, {0: "batch_size", 1: "sequence_length"}
        image = [torch.rand(2, 3, 224, 224)]
        if name == "vit":
            model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
            return model, ["pixel_values"], image, {0: "batch_size"}
        return timm.create_model("resnet18.a1_in1k", pretrained=True), ["x"], image, {0: "batch_size"}

    for dynamo in (False, True):
        for name in names or [*TEXT, "resnet18", "vit"]:
            model, keywords, inputs, axes = build(name)
            if dynamo:
                path = folder / f"{name}-dynamo.onnx"
                options = {"dynamic_shapes": {"inputs": tuple(axes for _ in keywords)}}
            else:
                path = folder / f"{name}-script.onnx"
                options = {"dynamic_axes": {k: axes for k in keywords}, "opset_version": 17}
            torch.onnx.export(FirstOutput(model, keywords).eval(), tuple(inputs), path,
                              input_names=keywords, output_names=["output"], dynamo=dynamo, **options)
            print("wrote", path, flush=True)


def export_sklearn(folder, _):
    import numpy as np
    import pandas as pd
    from skl2onnx import to_onnx
    from sklearn import compose, ensemble, impute, linear_model, neural_network, preprocessing, svm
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

    def columns(encoder):
        scaled = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
        return compose.ColumnTransformer([("numbers", scaled, ["age", "fare"]), ("strings", encoder, ["port", "deck"])])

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
    ]:
        path = folder / f"sklearn-{name}.onnx"
        options = {text.TfidfVectorizer: {"locale": "C"}} if name == "text" else None
        path.write_bytes(to_onnx(model.fit(x, y), x[:1], options=options).SerializeToString())
        print("wrote", path, flush=True)


def copy_published(folder, _):
    from huggingface_hub import hf_hub_download

    for file, name in [("model", "minilm-xenova"), ("model_quantized", "minilm-xenova-quantized")]:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), folder / f"{name}.onnx")
    package = pathlib.Path(importlib.util.find_spec("silero_vad").origin).parent  # Importing it needs torch.
    shutil.copyfile(package / "data" / "silero_vad.onnx", folder / "silero_vad.onnx")


if __name__ == "__main__":
    target = pathlib.Path(sys.argv[2])
    target.mkdir(parents=True, exist_ok=True)
    {"torch": export_torch, "sklearn": export_sklearn, "published": copy_published}[sys.argv[1]](target, sys.argv[3:])
