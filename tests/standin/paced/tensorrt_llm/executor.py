LoRARequest = None


class RequestError(RuntimeError):
    pass
