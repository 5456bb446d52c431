from types import SimpleNamespace

GuidedDecodingParams = SimpleNamespace
