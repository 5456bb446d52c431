"""A double of NVIDIA's preprocessing model: transformers' tokenizer, and its one end token."""

from standin_cpu import tensors
from transformers import AutoTokenizer


class TritonPythonModel:
    def initialize(self, arguments):
        parameters = tensors.parameters(arguments)
        self.tokenizer = AutoTokenizer.from_pretrained(
            parameters["tokenizer_dir"], legacy=False, trust_remote_code=True
        )
        self.adds_special_tokens = parameters["add_special_tokens"].lower() != "false"

    def words(self, request, name):
        given = tensors.array(request, name)
        texts = [] if given is None else [word.decode() for word in given.reshape(-1)]
        return tensors.pack_words([self.tokenizer.encode(text, add_special_tokens=False) for text in texts])

    def encode(self, request):
        text = tensors.scalar(request, "QUERY").decode()
        ids, end = self.tokenizer.encode(text, add_special_tokens=self.adds_special_tokens), self.tokenizer.eos_token_id
        return tensors.response(
            INPUT_ID=[ids],
            REQUEST_INPUT_LEN=[[len(ids)]],
            REQUEST_OUTPUT_LEN=tensors.array(request, "REQUEST_OUTPUT_LEN"),
            STOP_WORDS_IDS=self.words(request, "STOP_WORDS_DICT"),
            BAD_WORDS_IDS=self.words(request, "BAD_WORDS_DICT"),
            OUT_END_ID=[[tensors.scalar(request, "END_ID", end)]],
            OUT_PAD_ID=[[tensors.scalar(request, "PAD_ID", end)]],
        )

    def execute(self, requests):
        return [self.encode(request) for request in requests]
