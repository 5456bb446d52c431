"""What guesses a request's next tokens. A step gives those that were right, and one more."""

from copy import copy

from standin_cpu.generation import Generation
from tensorrt_llm._torch.model_config import ModelConfig
from tensorrt_llm._torch.weights import load_engine, weight_files
from tensorrt_llm.llmapi import llm_args

# A guess that is right, whatever comes.
ANY = None
MTP_TYPES = ("deepseek_v3", "deepseek_v32", "glm4_moe")


class NGramDrafter:
    is_built_in = False

    def __init__(self, args, config):
        self._config = args.speculative_config
        assert self._config.max_draft_len > 0 and self._config.max_matching_ngram_size > 0

    def guess(self, tokens):
        """What followed the oldest run like the last one."""
        for size in range(self._config.max_matching_ngram_size, 0, -1):
            for start in range(len(tokens) - size):
                if tokens[start : start + size] == tokens[-size:]:
                    return tokens[start + size :][: self._config.max_draft_len]
        return []


def _draft_config(args):
    assert args.speculative_config.max_draft_len > 0 and args.speculative_config.speculative_model_dir
    (own := copy(args)).model = args.speculative_config.speculative_model_dir
    return ModelConfig(own)


class ModelDrafter:
    is_built_in = False

    def __init__(self, args, config):
        self._count, own = args.speculative_config.max_draft_len, _draft_config(args)
        assert own.vocab_size == config.vocab_size, "the guided decoder's mask does not fit the draft's logits"
        weight_files(own.folder)
        self._engine = load_engine(own, concurrency=1)

    def guess(self, tokens):
        guessed = []
        self._engine.generate(Generation(tokens, self._count), lambda token: guessed.append(token) or True, None)
        return guessed


class BuiltInDrafter:
    """EAGLE3 and MTP. The CPU engine has no such layers, so by turns none to all of the guesses count as right."""

    is_built_in = True

    def __init__(self, args, config):
        if args.sampler_type == "TRTLLMSampler":
            raise ValueError("trtllm_sampler can't be combined with MTP or EAGLE3")
        if isinstance(speculation := args.speculative_config, llm_args.MTPDecodingConfig):
            assert config.text["model_type"] in MTP_TYPES and config.text["num_nextn_predict_layers"] > 0
            self._count = speculation.num_nextn_predict_layers
            return
        self._count, head = speculation.max_draft_len, _draft_config(args)
        assert "draft_vocab_size" in head.text and config.text["num_hidden_layers"] > 5, "no EAGLE3 head fits"
        assert head.max_seq_len >= config.max_seq_len, "the head's table of rotations is too short"
        assert any(head.folder.glob("*.bin")) or weight_files(head.folder)

    def guess(self, tokens):
        return [ANY] * (len(tokens) % (self._count + 1))


def drafter_for(args, config):
    if not args.speculative_config:
        return None
    assert args.pipeline_parallel_size == 1, "the pipeline's loop has no drafter"
    kinds = {llm_args.NGramDecodingConfig: NGramDrafter, llm_args.DraftTargetDecodingConfig: ModelDrafter}
    drafter = kinds.get(type(args.speculative_config), BuiltInDrafter)(args, config)
    assert args.sampler_type != "TRTLLMSampler", "the C++ sampler takes one token a step"
    return drafter
