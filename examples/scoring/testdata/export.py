"""Trains small classifiers on synthetic data, exports them, and records scikit-learn's own answers.

Run it in this folder, after `pip install scikit-learn skl2onnx`.
"""
import json

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

rows, classes = make_classification(300, 4, n_informative=3, n_redundant=0, random_state=1)
rows = rows.round(2).astype(np.float32)
words = np.array(["stays", "leaves"])[classes]

for name, model, labels in [
    ("churn", RandomForestClassifier(5, max_depth=3, random_state=1), words),
    ("churn-linear", make_pipeline(StandardScaler(), LogisticRegression()), words),
    ("numbered", LogisticRegression(), classes * 7),
]:
    model.fit(rows[8:], labels[8:])
    with open(f"{name}.onnx", "wb") as file:
        file.write(to_onnx(model, rows[:1]).SerializeToString())

    with open(f"{name}.jsonl", "w") as file:
        for row, label, shares in zip(rows[:8], model.predict(rows[:8]).tolist(), model.predict_proba(rows[:8])):
            probabilities = dict(zip(model.classes_.tolist(), shares.astype(float).round(6)))
            print(json.dumps({"features": row.astype(float).round(2).tolist(), "label": label, "probabilities": probabilities}), file=file)
