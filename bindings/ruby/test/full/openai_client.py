"""Drives a Tannin server with OpenAI's own client: openai_client.py BASE_URL KEY LLM EMBEDDER."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import openai
import pydantic
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

URL, KEY, LLM, EMBEDDER = sys.argv[1:]
QUESTION: list[Any] = [{"role": "user", "content": "What is the capital of France?"}]
TEXTS = ["Oak bark is rich in tannin.", "Déjà vu, all over again."]

# No proxy from the environment comes between the client and the loopback.
http = openai.DefaultHttpxClient(trust_env=False)
client = openai.OpenAI(base_url=URL, api_key=KEY, max_retries=0, http_client=http)


class Weather(pydantic.BaseModel):
    """Looks up the weather in a city."""

    city: Literal["Paris", "Tokyo"]


class Trip(pydantic.BaseModel):
    to: Weather
    is_far: bool


def ask(**fields: Any) -> Any:
    fields = {"model": LLM, "messages": QUESTION, "temperature": 0, "max_tokens": 24, **fields}
    return client.chat.completions.create(**fields)


def check_chat() -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(LLM)
    model: Any = AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    count = prompt["input_ids"].shape[1]
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=24)[0, count:]
    expected = tokenizer.decode(ids, skip_special_tokens=True)

    reply = ask()
    assert reply.choices[0].message.content == expected, reply
    assert reply.usage.prompt_tokens == count, reply
    *chunks, last = ask(stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert last.usage.prompt_tokens_details.cached_tokens > count / 2, last
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: ask().choices[0].message.content, range(8))) == {expected}


def check_structure() -> None:
    trip = client.chat.completions.parse(model=LLM, messages=QUESTION, response_format=Trip)
    assert isinstance(trip.choices[0].message.parsed, Trip), trip

    tools = [openai.pydantic_function_tool(Weather)]
    messages: list[Any] = [{"role": "user", "content": "How is the weather in Tokyo?"}]
    with client.chat.completions.stream(
        model=LLM, messages=messages, tools=tools, tool_choice="required"
    ) as stream:
        message: Any = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Tokyo"}, call
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    assert ask(messages=messages, tools=tools).choices[0].message.content


def check_embeddings() -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(EMBEDDER)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    hidden = AutoModel.from_pretrained(EMBEDDER)(**batch).last_hidden_state
    sums = (hidden * batch["attention_mask"][..., None]).sum(1)
    options: list[Any] = [{}, {"encoding_format": "float"}, {"dimensions": 64}]
    for fields in options:
        reply = client.embeddings.create(model=EMBEDDER, input=TEXTS, **fields)
        expected = torch.nn.functional.normalize(sums[:, : fields.get("dimensions")])
        vectors = torch.tensor([item.embedding for item in reply.data])
        torch.testing.assert_close(vectors, expected, atol=1e-5, rtol=0)
        assert reply.usage.total_tokens == batch["attention_mask"].sum()


def check_models_and_errors() -> None:
    assert [model.id for model in client.models.list()] == [LLM, EMBEDDER]
    assert client.models.retrieve(LLM).id == LLM
    cases: list[tuple[dict[str, Any], int, str]] = [
        ({"model": "other"}, 404, "model_not_found"),
        ({"n": 2}, 400, "unsupported_parameter"),
        ({"messages": QUESTION * 1000, "stream": True}, 400, "context_length_exceeded"),
        ({"extra_headers": {"Authorization": "Bearer other"}}, 401, "invalid_api_key"),
    ]
    for fields, status, code in cases:
        try:
            ask(**fields)
        except openai.APIStatusError as error:
            assert (error.status_code, error.code) == (status, code), error
        else:
            raise AssertionError(f"no {code}")


for check in (check_chat, check_structure, check_embeddings, check_models_and_errors):
    check()
    print(check.__name__)
