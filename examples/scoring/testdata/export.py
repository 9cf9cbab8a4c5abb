"""Trains small classifiers on synthetic data, exports them, and records scikit-learn's own answers.

Run it in this folder, after `pip install scikit-learn skl2onnx`.
"""
import json

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def export(name, model, rows, labels, inputs, as_request):
    model.fit(rows[8:], labels[8:])
    with open(f"{name}.onnx", "wb") as file:
        file.write(to_onnx(model, name=name, initial_types=inputs).SerializeToString())
    with open(f"{name}.jsonl", "w") as file:
        for row, label, shares in zip(rows[:8].tolist(), model.predict(rows[:8]).tolist(), model.predict_proba(rows[:8])):
            probabilities = dict(zip(model.classes_.tolist(), shares.round(6)))
            print(json.dumps({"row": as_request(row), "label": label, "probabilities": probabilities}), file=file)


rows, classes = make_classification(300, 4, n_informative=3, n_redundant=0, random_state=1)
rows, words = rows.round(2), np.array(["stays", "leaves"])[classes]
matrix = [("X", FloatTensorType([None, 4]))], lambda row: {"X": row}
export("churn", RandomForestClassifier(5, max_depth=3, random_state=1), rows, words, *matrix)
export("churn-linear", make_pipeline(StandardScaler(), LogisticRegression()), rows, words, *matrix)

table = np.array([[round(40 + 8 * row[2]), "basic" if row[0] < 0 else "plus"] for row in rows], dtype=object)
by_column = make_column_transformer((StandardScaler(), [0]), (OneHotEncoder(), [1]))
columns = [("age", FloatTensorType([None, 1])), ("plan", StringTensorType([None, 1]))], lambda row: dict(zip(["age", "plan"], row))
export("columns", make_pipeline(by_column, LogisticRegression()), table, classes, *columns)
