"""Writes the Parquet files of the tests, with pyarrow 27 and pandas 3.1. Run it in this folder."""
import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

frame = pd.DataFrame({"a": [1.5, 1234.5], "b": [-2, 3]}, index=[7, 3])
frame.rename(index=float).to_parquet("index.parquet")
frame.rename_axis("customer").to_parquet("named-index.parquet", compression="gzip")
frame[["a"]].rename(index=float).to_parquet("short.parquet")

when = dt.datetime(2024, 2, 29, 12, 30, 1, 500000)
pq.write_table(pa.table({
    "id": pa.array([2**64 - 1, None], pa.uint64()),
    "name": pa.array(["=Zürich", ""]).dictionary_encode(),
    "price": pa.array([Decimal("-12.50"), None], pa.decimal128(20, 2)),
    "day": [when.date(), None],
    "at": pa.array([when, None], pa.timestamp("us", "UTC")),
    "key": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
    "ok": [True, False],
    "x0": pa.array(np.array([1.5, 1234], np.float16)),
    "x1": pa.array([Decimal("-2.00"), None], pa.decimal128(5, 2)),
    "unused": [{"a": 1, "b": 2}, None],
}), "types.parquet", compression="zstd", data_page_version="2.0")

pq.write_table(pa.table({
    "at": pa.array([when] * 6, pa.timestamp("us")),
    "boxes": [[[1, 2], [3, 4], [5, 6]], [[1, 2], [3]], None, [], [[7, None]], [[8, 9]]],
}), "lists.parquet", row_group_size=4, use_deprecated_int96_timestamps=True)
