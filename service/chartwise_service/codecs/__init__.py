"""Bytes into tables, and named arrays into bytes. Knows nothing of HTTP but its media types."""

from chartwise_service.codecs.errors import NotAcceptable, Undecodable, UnsupportedMediaType
from chartwise_service.codecs.forms import (
    DistancesForm,
    EvaluateForm,
    FileOptions,
    FitForm,
    Form,
    OutcomesForm,
    PredictForm,
    ReconstructForm,
    RowsForm,
    SimulateForm,
    TrainingForm,
    UnfoldForm,
)
from chartwise_service.codecs.json import decode_json, encode_json
from chartwise_service.codecs.media import FILE_TYPES, JSON, REPLY_TYPES, choose_format
from chartwise_service.codecs.replies import encode, flatten
from chartwise_service.codecs.requests import Decoded, Payload, decode

__all__ = [
    "FILE_TYPES",
    "JSON",
    "REPLY_TYPES",
    "Decoded",
    "DistancesForm",
    "EvaluateForm",
    "FileOptions",
    "FitForm",
    "Form",
    "NotAcceptable",
    "OutcomesForm",
    "Payload",
    "PredictForm",
    "ReconstructForm",
    "RowsForm",
    "SimulateForm",
    "TrainingForm",
    "Undecodable",
    "UnfoldForm",
    "UnsupportedMediaType",
    "choose_format",
    "decode",
    "decode_json",
    "encode",
    "encode_json",
    "flatten",
]
