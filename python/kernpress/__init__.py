"""Fast kernel ridge regression for data too large for an n-by-n matrix."""

from importlib.metadata import version

from kernpress import kernels, networks, theory
from kernpress.backends.config import show_config
from kernpress.certify.api import certify
from kernpress.certify.certificate import Certificate
from kernpress.certify.holdout import certify_holdout
from kernpress.compress.api import compress
from kernpress.compress.report import CompressionReport
from kernpress.estimators.classifier import KernelClassifier
from kernpress.estimators.gram import gram
from kernpress.estimators.regressor import KernelRegressor
from kernpress.estimators.transformer import LeverageNystroem
from kernpress.fitting.report import FitReport
from kernpress.inspection.displays import CompressionDisplay, LandmarkCurveDisplay, RelevanceDisplay
from kernpress.inspection.explanation import Explanation, explain
from kernpress.inspection.explanation_displays import (
    BeeswarmDisplay,
    EffectDisplay,
    WaterfallDisplay,
)
from kernpress.inspection.measure import spectrum
from kernpress.inspection.spectrum import Spectrum
from kernpress.inspection.summary import ModelSummary, summarize
from kernpress.io.files import load, save
from kernpress.io.onnx.convert import to_onnx
from kernpress.model.model import Model
from kernpress.paper.algorithm1 import CompressedKernelRegressor
from kernpress.paper.problem3 import NormConstrainedRegressor

__version__ = version("kernpress")
__all__ = [
    "BeeswarmDisplay",
    "Certificate",
    "CompressedKernelRegressor",
    "CompressionDisplay",
    "CompressionReport",
    "EffectDisplay",
    "Explanation",
    "FitReport",
    "KernelClassifier",
    "KernelRegressor",
    "LandmarkCurveDisplay",
    "LeverageNystroem",
    "Model",
    "ModelSummary",
    "NormConstrainedRegressor",
    "RelevanceDisplay",
    "Spectrum",
    "WaterfallDisplay",
    "certify",
    "certify_holdout",
    "compress",
    "explain",
    "gram",
    "kernels",
    "load",
    "networks",
    "save",
    "show_config",
    "spectrum",
    "summarize",
    "theory",
    "to_onnx",
]
