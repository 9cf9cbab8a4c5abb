"""Trains 200 gradient-boosted trees of depth 6 on 32 synthetic features, and writes DIR/trees.onnx."""

import pathlib
import sys

import numpy as np
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor

random = np.random.default_rng(1)
x = random.uniform(-1, 1, (4000, 32)).astype(np.float32)  # the range of the requests
y = np.sin(2 * x @ random.normal(size=(32, 8)) / 4).sum(axis=1) + (x[:, :16] * x[:, 16:]).sum(axis=1)
model = GradientBoostingRegressor(n_estimators=200, max_depth=6, max_features="sqrt", random_state=1).fit(x, y)
pathlib.Path(sys.argv[1], "trees.onnx").write_bytes(to_onnx(model, x[:1]).SerializeToString())
