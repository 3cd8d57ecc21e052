"""What a client sends and receives. generation.proto gives each field's meaning and range."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypedDict

Message: TypeAlias = Mapping[str, str]
"""One turn: {"role": "system" | "user" | "assistant", "content": text}."""


@dataclass(frozen=True)
class Chat:
    """A conversation with options for the chat template. Without any, a list of messages does."""

    messages: Sequence[Message]
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    chat_template_kwargs: Mapping[str, object] | None = None


Prompt: TypeAlias = str | Sequence[int] | Sequence[Message] | Chat


class Parameters(TypedDict, total=False):
    """The keyword arguments of `generate`. None leaves one at its default."""

    max_new_tokens: int | None
    min_new_tokens: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    typical_p: float | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    include_stop_sequence: bool | None
    stop_token_ids: Sequence[int] | None
    ignore_eos: bool | None
    truncate: int | None
    top_n_tokens: int | None
    decoder_input_details: bool | None
    cache_salt: str | None
    user: str | None
    min_p: float | None
    no_repeat_ngram_size: int | None
    allowed_token_ids: Sequence[int] | None
    bad_words: str | Sequence[str] | None
    epsilon_cutoff: float | None
    eta_cutoff: float | None
    model_defaults: bool | None
    model_defaults_except: str | Sequence[str] | None
    skip_special_tokens: bool | None
    adapter_id: str | None


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    text: str
    logprob: float | None
    special: bool


@dataclass(frozen=True, slots=True)
class Response:
    text: str
    finish_reason: str  # "length", "eos_token" or "stop_sequence".
    generated_tokens: int
    input_length: int
    seed: int | None
    prefill: list[Token]
    tokens: list[Token]
    top_tokens: list[list[Token]]
    cached_tokens: int


@dataclass(frozen=True, slots=True)
class Chunk:
    """One generated token."""

    text: str  # Joined, these are the answer.
    index: int
    token: Token
    top_tokens: list[Token]
    response: Response | None  # In the last chunk, without `tokens` and `top_tokens`.


@dataclass(frozen=True, slots=True)
class Tokenization:
    tokens: list[Token]
    templated_text: str  # For a chat.

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]


@dataclass(frozen=True, slots=True)
class Shard:
    device: str
    weight_bytes: int
    kv_cache_bytes: int
    workspace_bytes: int
    kv_host_bytes: int


@dataclass(frozen=True, slots=True)
class Load:
    queued_requests: int
    running_requests: int
    kv_pages_used: int
    kv_pages_total: int
    preemptions: int
    steps: int
    kv_pages_cached: int
    kv_host_pages_used: int
    kv_host_pages_total: int
    cached_tokens: int


@dataclass(frozen=True, slots=True)
class Info:
    model_id: str
    model_sha: str
    model_type: str
    vocab_size: int
    eos_token_ids: list[int]
    version: str
    has_chat_template: bool
    max_input_tokens: int
    max_total_tokens: int
    max_concurrent_requests: int
    max_batch_prefill_tokens: int
    max_stop_sequences: int
    max_top_n_tokens: int
    weight_format: str
    head_format: str
    kv_cache_dtype: str
    kv_cache_tokens: int
    shards: list[Shard]
    load: Load
    adapter_ids: list[str] = field(default_factory=list)
