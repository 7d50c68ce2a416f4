"""Drives a Tannin server with OpenAI's own client: openai_client.py BASE_URL KEY LLM EMBEDDER."""

import functools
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


@functools.cache
def reference() -> tuple[str, int]:
    """The answer of transformers to the question, and the tokens in its prompt."""
    tokenizer: Any = AutoTokenizer.from_pretrained(LLM)
    model: Any = AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    count = prompt["input_ids"].shape[1]
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=24)[0, count:]
    return tokenizer.decode(ids, skip_special_tokens=True), count


def check_chat() -> None:
    expected, count = reference()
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


def respond(**fields: Any) -> Any:
    # A strict client holds every response and event to OpenAI's own types.
    strict = client.with_options(_extra_kwargs={"_strict_response_validation": True})
    return strict.responses.create(**{"model": LLM, "input": QUESTION, "temperature": 0, **fields})


def check_responses() -> None:
    expected, count = reference()
    reply = respond(input=QUESTION[0]["content"])
    assert (reply.status, reply.output_text) == ("completed", expected), reply
    assert reply.usage.input_tokens == count, reply
    events = list(respond(stream=True))
    assert "".join(getattr(event, "delta", "") for event in events) == expected
    assert events[-1].response.output_text == expected
    *_, last = respond(stream=True, max_output_tokens=2)
    assert last.response.incomplete_details.reason == "max_output_tokens", last
    more = [*QUESTION, *reply.output, {"role": "user", "content": "And of Italy?"}]
    assert "Rome" in respond(input=more, instructions="Be brief.").output_text
    try:
        respond(previous_response_id=reply.id)
    except openai.BadRequestError as error:
        assert error.param == "previous_response_id", error
    else:
        raise AssertionError("a stored response was taken")


def check_structured_responses() -> None:
    with client.responses.stream(model=LLM, input=QUESTION, text_format=Trip) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Trip)

    tools: list[Any] = [openai.pydantic_function_tool(Weather)]
    items: list[Any] = [{"role": "user", "content": "How is the weather in Tokyo?"}]
    with client.responses.stream(
        model=LLM, input=items, tools=tools, tool_choice="required"
    ) as stream:
        reply: Any = stream.get_final_response()
    [call] = reply.output
    assert call.parsed_arguments == Weather(city="Tokyo"), call
    tools = [{"type": "function", "name": "Weather", "parameters": Weather.model_json_schema()}]
    choice = {"type": "function", "name": "Weather"}
    *_, last = respond(input=items, tools=tools, tool_choice=choice, stream=True)
    [call] = last.response.output
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}]
    assert respond(input=items, tools=tools, max_output_tokens=24).output_text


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


for check in (
    check_chat,
    check_structure,
    check_responses,
    check_structured_responses,
    check_embeddings,
    check_models_and_errors,
):
    check()
    print(check.__name__)
