"""Turn a request into what the engine is asked for, or refuse it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from trtbake_server.gateway import schema
from trtbake_server.gateway.conversation import Conversation, Guide
from trtbake_server.gateway.decoding import Pieces
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.errors import ApiError, invalid, unsupported
from trtbake_server.gateway.generation import Generation, Setting
from trtbake_server.gateway.guides.settings import guide_settings
from trtbake_server.gateway.models import ServedModels
from trtbake_server.gateway.parsing.dialects import FAMILIES
from trtbake_server.gateway.parsing.parser import Expected
from trtbake_server.gateway.prompting import Prompter
from trtbake_server.gateway.sampling import Sampling
from trtbake_server.gateway.schema import Request
from trtbake_server.gateway.speculation import Speculation
from trtbake_server.gateway.vocabulary import Vocabulary, too_long
from trtbake_server.manifest import Manifest
from trtbake_server.settings import Settings

# Clients count tokens to learn how much they must cut, so counting goes beyond the context.
COUNTED_CONTEXTS = 2
LEAST_COUNTED_TOKENS = 32_768


@dataclass(frozen=True)
class PreparedRequest:
    request: Request
    prompts: Sequence[Sequence[int]]
    # One for each choice.
    generations: Sequence[Generation]
    end_tokens: frozenset[int]
    expected: Expected
    pieces: Pieces
    # The special tokens that give text, by their ids.
    visible_tokens: Mapping[int, str]
    continues_text: bool
    # For each prompt, the text to repeat before its answers.
    echoes: Sequence[str] = ()


class RequestPreparer:
    def __init__(self, manifest: Manifest, vocabulary: Vocabulary, engine: TritonModel, settings: Settings) -> None:
        self.manifest, self.vocabulary, self.engine = manifest, vocabulary, engine
        self.models, self._speculation = ServedModels(manifest), Speculation(manifest.speculation)
        self._default_max_tokens = settings.default_max_tokens or manifest.default_max_tokens
        self._separates_reasoning = (settings.reasoning or manifest.reasoning) == "separate"
        self._prompter, self._pieces = Prompter(vocabulary), Pieces(vocabulary.tokenizer)
        self.counting_limit = max(COUNTED_CONTEXTS * manifest.max_seq_len, LEAST_COUNTED_TOKENS)

    def parse(self, kind: type[schema.Kind], body: bytes) -> schema.Kind:
        request = schema.parse(kind, body, self.manifest.max_prompt_tokens, multimodal=self.manifest.model.multimodal)
        if "model" not in request.model_fields_set:
            request.model = self.models.base
        # Here already, for the routes that only count.
        self.models.adapter_id(request.model)
        return request

    def continuation(
        self,
        request: Request,
        prompts: Sequence[str | list[int]],
        guide: Guide | None,
        *,
        adds_bos: bool,
        echoes: bool,
    ) -> PreparedRequest:
        """For prompts that go to the model as they are."""
        tokens = [self._tokens(request, prompt, adds_bos=adds_bos) for prompt in prompts]
        prepared = self._prepared(request, tokens, guide, Expected(), continues_text=True)
        if not echoes:
            return prepared
        texts = [
            given
            if isinstance(given, str) and not request.truncate_prompt_tokens
            else self.vocabulary.tokenizer.decode(kept, skip_special_tokens=request.skip_special_tokens)
            for given, kept in zip(prompts, tokens, strict=True)
        ]
        return replace(prepared, echoes=texts)

    def answer(self, request: Request, conversation: Conversation) -> PreparedRequest:
        limit, dialect = self.manifest.max_prompt_tokens, self.vocabulary.dialect
        will_be_cut = bool(request.truncate_prompt_tokens)
        prompt = self._prompter.prompt(conversation, limit, request.prompt_field, will_be_cut=will_be_cut)
        if (tools := prompt.tools) and not (prompt.guide or dialect.reads_calls):
            self._speculation.require("guided_decoding", "tools", "This model's calls need a guide. Leave them out")
            raise unsupported(
                "tools", f'calls are read only as {FAMILIES} write them. Set `tool_choice` to "required".'
            )
        separate = conversation.separate_reasoning
        expected = Expected(
            dialect=dialect,
            prompt_end=prompt.text,
            tools=tools.parameters if tools else {},
            several_calls=not tools or tools.several,
            guided=prompt.guided,
            forced_tool=tools.chosen if tools else None,
            streams_calls=request.stream,
            inline_reasoning=not (self._separates_reasoning if separate is None else separate),
        )
        tokens = self._fitted(request, self._encoded(request, prompt.text, adds_bos=conversation.adds_bos))
        return self._prepared(request, [tokens], prompt.guide, expected, continues_text=conversation.continues)

    def tokens_of(self, prompt: str | Conversation, param: str, *, adds_bos: bool = False) -> list[int]:
        """For counting."""
        if isinstance(prompt, str):
            text = self.vocabulary.join_within([prompt], self.counting_limit, param)
        else:
            text = self._prompter.prompt(prompt, self.counting_limit, param).text
        return self.vocabulary.encode_prompt(text) if adds_bos else self.vocabulary.encode(text)

    def _tokens(self, request: Request, prompt: str | list[int], *, adds_bos: bool) -> Sequence[int]:
        if not isinstance(prompt, str):
            return self.vocabulary.known(self._fitted(request, prompt), "prompt")
        if not request.truncate_prompt_tokens:
            self.vocabulary.join_within([prompt], self.manifest.max_prompt_tokens, "prompt")
        return self._fitted(request, self._encoded(request, prompt, adds_bos=adds_bos))

    def _encoded(self, request: Request, text: str, *, adds_bos: bool) -> list[int]:
        kept = self._kept_tokens(request)
        tokens = self.vocabulary.encode_end(text, kept) if kept else self.vocabulary.encode(text)
        if (highest := max(tokens, default=0)) >= self.vocabulary.size:
            name = self.vocabulary.tokenizer.id_to_token(highest)
            raise invalid(request.prompt_field, f"the tokenizer knows `{name}`, but the model doesn't. Leave it out.")
        return self.vocabulary.with_bos(tokens) if adds_bos else tokens

    def _kept_tokens(self, request: Request) -> int:
        """How much of the prompt's end to keep. 0 is all of it."""
        if (asked := request.truncate_prompt_tokens) == -1:
            context = self.manifest.max_seq_len
            # An answer that may be as long as the context would leave no prompt.
            asked = context - min(request.answer_limit or self._default_max_tokens, context // 2)
        return min(asked, self.manifest.max_prompt_tokens)

    def _fitted(self, request: Request, tokens: list[int]) -> list[int]:
        if kept := self._kept_tokens(request):
            tokens = tokens[-kept:]
        if not tokens:
            raise invalid(request.prompt_field, "the prompt is empty; give at least one token.")
        if len(tokens) > self.manifest.max_prompt_tokens:
            raise too_long(len(tokens), self.manifest.max_prompt_tokens, request.prompt_field)
        return tokens

    def _guide_settings(self, guide: Guide) -> dict[str, Setting]:
        fix = 'A forced call needs a guide. Send "auto"' if guide.param == "tool_choice" else "Leave it out"
        self._speculation.require("guided_decoding", guide.param, fix)
        try:
            return guide_settings(guide.kind, guide.definition, param=guide.param, manifest=self.manifest)
        except ApiError:
            # A fault is easier to find by its place in the schema that the client wrote.
            for part in guide.parts if self.manifest.guided_decoding else ():
                self._guide_settings(part)
            raise

    def _prepared(
        self,
        request: Request,
        prompts: Sequence[Sequence[int]],
        guide: Guide | None,
        expected: Expected,
        *,
        continues_text: bool,
    ) -> PreparedRequest:
        sampling = Sampling(request, self.manifest, self.vocabulary, self.engine.tensors, self._default_max_tokens)
        guided = self._guide_settings(guide) if guide else {}
        visible = self.vocabulary.special_texts
        if request.skip_special_tokens:
            marks = ((self.vocabulary.tokenizer.token_to_id(mark), mark) for mark in expected.marks)
            visible = {token: mark for token, mark in marks if token in visible}
        return PreparedRequest(
            request,
            prompts,
            sampling.generations(prompts, guided, self.models.adapter_id(request.model)),
            frozenset(sampling.end_tokens),
            replace(expected, stops=request.stop, keeps_stop=request.include_stop_str_in_output),
            self._pieces,
            visible,
            continues_text,
        )
