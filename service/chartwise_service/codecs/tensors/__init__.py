"""The Open Inference Protocol's messages, with its binary tensor extension."""

from chartwise_service.codecs.tensors.messages import (
    BINARY,
    InferenceRequest,
    InferenceResponse,
    TensorMetadata,
)
from chartwise_service.codecs.tensors.reader import Envelope, decode, open_envelope
from chartwise_service.codecs.tensors.writer import as_tensors, describe, describe_inputs, encode

__all__ = [
    "BINARY",
    "Envelope",
    "InferenceRequest",
    "InferenceResponse",
    "TensorMetadata",
    "as_tensors",
    "decode",
    "describe",
    "describe_inputs",
    "encode",
    "open_envelope",
]
