"""The keys that say how a language model is run or reached."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from testonce.config.base import Settings


class InferenceSettings(Settings):
    batch_size: int = Field(16, ge=1)
    """The most texts in one pass through a local language model."""
    cache: str = Field("outputs/cache", min_length=1)
    """The folder that keeps a language model's replies, so that a stopped run resumes."""
    chat: bool | None = None
    """Whether prompts are sent as chat messages. Default: to generate, if the model can chat."""


class EndpointSettings(Settings):
    url: str | None = None
    """For `model=endpoint`: the root of an OpenAI-compatible API, such as `http://HOST:8000/v1`."""
    key_variable: str = "OPENAI_API_KEY"
    """The name of the environment variable that holds the key, if the endpoint needs one."""
    revision: str | None = None
    """Your name for what the endpoint now serves. Change it with the model, to renew the cache."""
    timeout: float = Field(60, gt=0)
    """Seconds to wait for one reply."""
    retries: int = Field(4, ge=0)
    """How often a request is repeated after a time-out, a lost connection, a 429 or a 5xx."""
    concurrency: int = Field(4, ge=1)
    """The most requests under way at once."""
    requests_per_minute: float | None = Field(None, gt=0)
    """The most requests to start in a minute, repeats included."""

    # A field's own validator would quote the value, which may be a secret.
    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        if not self.key_variable.isidentifier() or self.key_variable != self.key_variable.upper():
            raise ValueError("key_variable takes the name of a variable, in capitals, not the key")
        if self.url is not None:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("url must start with http:// or https://, and name a host")
            if "@" in parts.netloc or parts.query or parts.fragment:
                raise ValueError(
                    "url is stored with the run, so it takes no password and no query; put the "
                    "key in the variable that endpoint.key_variable names"
                )
        return self
