"""MiniLM from text to vectors in other engines, each in the fastest of its ways."""

import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from contenders import THREADS
from problem import Floats
from turns import Job

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH_SIZES = 1, 2, 4, 8
# From padded ids and their mask to hidden states.
Engine = Callable[[Any, Any], Any]
Ways = Iterator[tuple[str, Engine]]


class Work(NamedTuple):
    texts: list[str]
    singly: bool  # Each text is a call of its own, as a search box makes them.


def converted(name: str = "") -> Path:
    return Path(os.environ["TANNIN_PEERS"], "minilm", name)


def prepare(_: ExitStack) -> tuple[str, Job]:
    """Converts the model for each engine, once. The note says why it could not."""
    if converted("done").exists():
        return "", str
    from ctranslate2.converters import TransformersConverter
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable(logging.WARNING)
    converted().mkdir(exist_ok=True)
    try:
        graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copyfile(hf_hub_download(MODEL, "tokenizer.json"), converted("tokenizer.json"))
        TransformersConverter(MODEL).convert(str(converted("ctranslate2")), force=True)
    except OSError as error:
        return f"the model could not be fetched: {type(error).__name__}", str
    shutil.copyfile(graph, converted("published.onnx"))
    optimize_model(graph, "bert", opt_level=0).save_model_to_file(str(converted("fused.onnx")))
    quantize_dynamic(
        converted("fused.onnx"),
        converted("int8.onnx"),
        per_channel=True,
        reduce_range=True,
        extra_options={"DefaultTensorType": 1},
    )
    converted("done").touch()
    return "", str


def graph_inputs(ids: Any, mask: Any, kind: Any) -> dict[str, Any]:
    values = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return {name: own.astype(kind) for name, own in values.items()}


def onnx_runtime(precision: str) -> Ways:
    import onnxruntime

    def engine(name: str) -> Engine:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        path, providers = converted(f"{name}.onnx"), ["CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(path, options, providers)
        kind = np.int32 if "int32" in session.get_inputs()[0].type else np.int64
        return lambda ids, mask: session.run(None, graph_inputs(ids, mask, kind))[0]

    onnxruntime.disable_telemetry_events()
    for name in ["int8"] if precision == "int8" else ["published", "fused"]:
        yield name, engine(name)


def open_vino(_: str) -> Ways:
    # With its telemetry absent, it sends nothing.
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    import openvino

    # It would take bfloat16 where the CPU has that.
    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(converted("published.onnx"), "CPU", settings)
    request = model.create_infer_request()
    shared = {"share_inputs": True, "share_outputs": True}
    yield (
        "published",
        lambda ids, mask: request.infer(graph_inputs(ids, mask, np.int64), **shared)[0],
    )


def c_translate(precision: str) -> Ways:
    import ctranslate2

    path = str(converted("ctranslate2"))
    encoder = ctranslate2.Encoder(path, compute_type=precision, intra_threads=THREADS)

    def engine(ids: Any, mask: Any) -> Any:
        rows = [own[:length].tolist() for own, length in zip(ids, mask.sum(1), strict=True)]
        return np.array(encoder.forward_batch(rows).last_hidden_state)

    yield "converted", engine


# OpenVINO's int8 needs NNCF and a calibration, so it is left out.
PEERS = {
    "ONNX Runtime": (onnx_runtime, ("float32", "int8")),
    "OpenVINO": (open_vino, ("float32",)),
    "CTranslate2": (c_translate, ("float32", "int8")),
}


def embed(tokenizer: Any, engine: Engine, texts: list[str], batch_size: int) -> Floats:
    """Texts of like length share a batch, so that little of it is padding."""
    rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = sorted(range(len(rows)), key=lambda at: len(rows[at]))
    sums = np.empty((len(rows), 384), np.float32)
    for start in range(0, len(rows), batch_size):
        batch = order[start : start + batch_size]
        ids = np.array([rows[at] + [0] * (len(rows[batch[-1]]) - len(rows[at])) for at in batch])
        mask = ids != 0
        sums[batch] = (mask[:, None].astype(np.float32) @ engine(ids, mask))[:, 0]
    vectors: Floats = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def fastest_way(
    _: ExitStack, peer: str, precision: str, work: Work
) -> tuple[tuple[str, Floats], Job]:
    """The note is the way, and its vectors."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(converted("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    engines = dict(PEERS[peer][0](precision))

    def run(way: tuple[str, int], texts: list[str]) -> Floats:
        calls = [[text] for text in texts] if work.singly else [texts]
        return np.concatenate([embed(tokenizer, engines[way[0]], own, way[1]) for own in calls])

    # Every third batch of the largest size, so that a trial is quick and has the same padding.
    ranked = sorted(work.texts, key=lambda text: len(tokenizer.encode(text)))
    sample = [text for at, text in enumerate(ranked) if at // BATCH_SIZES[-1] % 3 == 1]

    def seconds(way: tuple[str, int]) -> float:
        start = time.perf_counter()
        run(way, work.texts if work.singly else sample or work.texts)
        return time.perf_counter() - start

    ways = [(name, size) for name in engines for size in BATCH_SIZES[: 1 if work.singly else None]]
    best = min(ways * (9 if work.singly else 2), key=seconds)
    note = f"{best[0]}, batches of {best[1]}"
    return (note, run(best, work.texts)), lambda: run(best, work.texts)
