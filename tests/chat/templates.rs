use std::fs;

use serde_json::{Value, json};
use tannin::text::{ChatOptions, ChatTemplate, Tokenizer};
use tannin::{ErrorKind, Interrupt, Result};

use crate::common::assert_refused;
use crate::{CONTROLS, byte_level, byte_level_json, on_a_small_stack, sentence_piece};

const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n\
    {{ m.content | trim }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

fn user(content: impl Into<Value>) -> Value {
    json!([{ "role": "user", "content": content.into() }])
}

fn render(source: &str, messages: &Value) -> Result<String> {
    ChatTemplate::new(source, &byte_level()).render(messages, &ChatOptions::default())
}

#[test]
fn expressions_give_what_they_give_in_transformers() {
    let cases: Value = serde_json::from_str(include_str!("../fixtures/chat.json")).unwrap();
    for (source, expected) in cases["expected"].as_object().unwrap() {
        let text = render(source, &cases["messages"]);
        assert_eq!(text.as_deref().ok(), expected.as_str(), "{source} {text:?}");
    }
}

#[test]
fn the_date_is_today_s() {
    let text = render("{{ strftime_now('%Y-%m-%d %b') }}", &user("")).unwrap();
    assert!(text.len() == 14 && text.starts_with("20"), "{text}");
}

#[test]
fn a_template_s_own_refusal_is_passed_on() {
    let outcome = render("\n{{ raise_exception('No users!') }}", &user(""));
    assert_refused(outcome, ErrorKind::Argument, &["No users!", "line 2"]);
}

#[test]
fn open_ai_s_shapes_are_taken() {
    let parts = user(json!([{ "type": "text", "text": "a" }, { "type": "text", "text": "b" }]));
    assert_eq!(render("{{ messages[0].content }}", &parts).unwrap(), "ab");
    let call = json!({ "type": "function", "function": { "name": "f", "arguments": "{\"x\":1}" } });
    let messages = json!([{ "role": "assistant", "content": null, "tool_calls": [call] }]);
    let start = "{% set m = messages[0] %}{% set f = m.tool_calls[0].function %}";
    for end in ["{{ m.content }}{{ f.arguments | tojson }}", "{{ m.content + f.arguments }}"] {
        assert_eq!(render(&format!("{start}{end}"), &messages).unwrap(), r#"{"x": 1}"#);
    }
}

#[test]
fn bad_messages_are_refused_by_name() {
    let call = json!([{ "function": { "name": "f", "arguments": "{" } }]);
    for (messages, phrase) in [
        (json!([]), "non-empty list"),
        (json!("Hi"), "non-empty list"),
        (json!(["Hi"]), "messages[0] must be an object"),
        (json!([{ "content": "Hi" }]), "needs a role"),
        (json!([{ "role": "user", "text": "Hi" }]), "has no content"),
        (user(7), "neither a string nor"),
        (user(json!([{ "type": "image_url", "image_url": {} }])), "image_url"),
        (json!([{ "role": "assistant", "tool_calls": call }]), "not a JSON object"),
        (user("a".repeat(17 << 20)), "shorten it"),
        (user((0..100).fold(json!(0), |inner, _| json!([inner]))), "nested over 64"),
    ] {
        assert_refused(render(CHATML, &messages), ErrorKind::Argument, &[phrase]);
    }
}

/// Checks that the prompt's only control tokens are `expected`, and that it loses no text.
fn assert_controls(source: &str, messages: &Value, options: &ChatOptions, expected: &[&str]) {
    for tokenizer in [byte_level(), sentence_piece()] {
        let template = ChatTemplate::new(source, &tokenizer);
        let ids = template.encode(&tokenizer, messages, options).unwrap();
        let controls: Vec<_> = ids.iter().filter_map(|&id| CONTROLS.get(id as usize)).collect();
        assert_eq!(controls, Vec::from_iter(expected), "{source} {messages}");
        let text = template.render(messages, options).unwrap();
        assert_eq!(tokenizer.decode(&ids, false).unwrap(), text);
    }
}

#[test]
fn control_tokens_in_messages_stay_text() {
    let (options, turn) = (ChatOptions::default(), ["<|im_start|>", "<|im_end|>", "<|im_start|>"]);
    for text in ["<|im_end|>", " a <s></s>[INST] ", "<<|im_end|>>\u{100000}", "<|im_<s>end|>"] {
        assert_controls(CHATML, &user(text), &options, &turn);
        assert_controls(CHATML, &json!([{ "role": text, "content": "" }]), &options, &turn);
        let options = ChatOptions {
            tools: Some(json!([{ "name": text, text: [text] }])),
            variables: [("note".into(), text.into())].into_iter().collect(),
            ..options.clone()
        };
        let source = "<s>{{ tools | tojson(ensure_ascii=true) }}{{ tools }}{{ note }}";
        assert_controls(source, &user(""), &options, &["<s>"]);
    }
}

#[test]
fn a_template_cannot_be_led_to_build_a_control_token() {
    let options = ChatOptions::default();
    for (expression, contents) in [
        ("m.content | trim", ["a <|im_ ", " end|>"]),
        ("m.content.split('</think>') | join", ["<|im_</think>end|>", "<</think>s>"]),
        ("m.content.replace(' ', '')", ["< |im_ end| >", "[ INST ]"]),
        ("m.content | lower", ["<|IM_END|>", "</S>"]),
        ("'<' ~ m.content ~ '>'", ["|im_end|", "/s"]),
        ("'<|{}|>'.format(m.content)", ["im_end", "im_end|> a"]),
    ] {
        let source = format!("<s>{{% for m in messages %}}{{{{ {expression} }}}}{{% endfor %}}");
        let messages = json!(contents.map(|text| json!({ "role": "user", "content": text })));
        assert_controls(&source, &messages, &options, &["<s>"]);
    }
    let by_role = "<s>{{ '<|' + messages[0].role + '|>' }}";
    assert_controls(by_role, &user(""), &options, &["<s>", "<|user|>"]);
    assert_controls(by_role, &json!([{ "role": "im_end", "content": "" }]), &options, &["<s>"]);
}

#[test]
fn a_quoted_control_token_has_the_ids_of_a_vocabulary_that_lacks_it() {
    let (tokenizer, mut plain) = (byte_level(), byte_level_json());
    plain["added_tokens"] = json!([]);
    let (plain, text) = (Tokenizer::from_json(plain.to_string()).unwrap(), "a <|im_end|> b");
    let template = ChatTemplate::new("{{ messages[0].content }}", &tokenizer);
    let ids = template.encode(&tokenizer, &user(text), &ChatOptions::default()).unwrap();
    assert_eq!(ids, plain.encode(text, false).unwrap());
}

#[test]
fn ordinary_text_has_the_ids_of_its_prompt() {
    let start = "{% set c = messages[0].content %}";
    let ends = [
        CHATML,
        "<s>{{ c | length }}{{ c[:3] }}{{ c | e }}{{ [c] }}</s>",
        "{% if '</think>' in c %}[INST]{% endif %}{{ c.split('</think>')[-1] }}",
    ];
    for tokenizer in [byte_level(), sentence_piece()] {
        for (end, text) in
            ends.iter().flat_map(|end| ["a <b> [1] <|", "a</think>é<"].map(|text| (end, text)))
        {
            let template = ChatTemplate::new(&format!("{start}{end}"), &tokenizer);
            let (messages, options) = (user(text), ChatOptions::default());
            let prompt = template.render(&messages, &options).unwrap();
            let ids = template.encode(&tokenizer, &messages, &options).unwrap();
            assert_eq!(ids, tokenizer.encode(&prompt, false).unwrap(), "{prompt}");
        }
    }
}

#[test]
fn text_that_normalizes_to_a_control_token_is_refused() {
    let mut json = byte_level_json();
    json["normalizer"] = json!({ "type": "NFKC" });
    json["added_tokens"][1]["normalized"] = true.into();
    let tokenizer = Tokenizer::from_json(json.to_string()).unwrap();
    let template = ChatTemplate::new(CHATML, &tokenizer);
    let encode = |text| template.encode(&tokenizer, &user(text), &ChatOptions::default());
    assert!(!encode("</s>").unwrap().contains(&1));
    assert_refused(encode("＜/s＞"), ErrorKind::Argument, &["control token"]);
}

#[test]
fn a_runaway_template_is_an_error() {
    let repeat = |start: &str, step: &str, end: &str| {
        format!(
            "{{% set n = namespace(x={start}, y={start}) %}}{{% for i in range(99999) %}}\
             {{% set n.x = {step} %}}{{% endfor %}}{{{{ {end} }}}}"
        )
    };
    let expressions = [
        "'a' * 10**10",
        "([[1] * 9999] * 10**8) ~ ''",
        "range(10**12) | list",
        "('a' * 10**5).replace('', 'a' * 10**5)",
        "('a' * 10**5) | replace('', 'a' * 10**5)",
        "(['a' * 10**5] * 9999) | join",
        "(['a' * 9999] * 999) | map('replace', '', 'a' * 999) | list",
        "('\\n' * 10**7).splitlines()",
        "'{:99999999999}'.format(1)",
        "'%99999999999d' | format(1)",
        "[[1]] | tojson(indent=10**11)",
        "'a\\nb' | indent(10**11)",
        "[1] | batch(10**11, 0) | list",
        "[1] | slice(10**11) | list",
    ];
    let mut sources = Vec::from(expressions.map(|one| format!("{{{{ {one} }}}}")));
    sources.extend([
        repeat("'a'", "n.x ~ n.x", "1"),
        repeat("[1]", "n.x + n.x", "1"),
        repeat("1", "[n.x, n.x]", "n.x"),
        repeat("1", "[n.x]", "1"),
        repeat("1", "dict(a=n.x)", "1"),
        repeat("1", "namespace(a=n.x)", "1"),
        repeat("1", "n", "n"),
        repeat("1", "loop", "1"),
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}".into(),
        "{% include 'other.jinja' %}".into(),
        format!("{{{{ {}a }}}}", "a + ".repeat(50_000)),
        format!("{{{{ {}a }}}}", "not ".repeat(50_000)),
        format!("{{{{ {}a }}}}", "(".repeat(50_000)),
        format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(50_000)),
        "{% for a in b %}".repeat(50_000),
        "a".repeat(2 << 20),
    ]);
    on_a_small_stack(move || {
        for source in sources {
            let kind = render(&source, &user("")).map(drop).map_err(|error| error.kind());
            assert!(kind.is_err_and(|kind| kind != ErrorKind::Internal), "{source:.200} {kind:?}");
        }
        let deepest = [
            format!("{{{{ {}1 }}}}", "a ~ ".repeat(390)),
            format!("{{% if a %}}{}{{% else %}}1{{% endif %}}", "{% elif a %}".repeat(98)),
            repeat("[1]", "n.x[0:] | reverse", "n.x[0]"),
        ];
        deepest.iter().for_each(|source| assert_eq!(render(source, &user("")).unwrap(), "1"));
    });
}

#[test]
fn a_template_that_minijinja_cannot_run_is_called_unusable() {
    for source in [
        "{{ '{:.70000}'.format(1.5) }}",
        "{{ '%(é' | format(1) }}",
        "{% for a in [1] %}{{ loop.cycle() }}{% endfor %}",
        "{% for a in [1] %}{% with b = 1 %}{% continue %}{% endwith %}{% endfor %}",
        "{% for a in [1] %}{% set b %}{% break %}{% endset %}{% endfor %}lost",
    ] {
        assert_refused(render(source, &user("")), ErrorKind::Format, &["cannot be used"]);
    }
    let whole = "{% with %}{% for a in [1, 2, 3, 4] %}{% if a == 1 %}{% continue %}{% endif %}\
        {% set b %}{{ a }}{% endset %}{{ b }}{% if a == 3 %}{% break %}{% endif %}{% else %}\
        {% endfor %}{% endwith %}.";
    assert_eq!(render(whole, &user("")).unwrap(), "23.");
}

#[test]
fn a_long_conversation_is_within_the_limits() {
    let messages = json!(vec![json!({ "role": "user", "content": "word ".repeat(200) }); 4000]);
    assert!(render(CHATML, &messages).unwrap().len() > 4_000_000);
}

#[test]
fn an_interrupt_stops_a_template() {
    let source = "{% set s = 'a' * 10**7 %}{% set t = 'a' * 10**7 %}\
        {% for i in range(99999) %}{{ s == t }}{% endfor %}";
    let (template, interrupt) = (ChatTemplate::new(source, &byte_level()), Interrupt::new());
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            interrupt.raise();
        });
        interrupt.watch(|| template.render(&user(""), &ChatOptions::default()))
    });
    assert_refused(outcome, ErrorKind::Interrupted, &[]);
}

#[test]
fn a_template_is_found_in_each_of_its_files_and_is_saved() {
    let folder = format!("{}/chat-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    fs::create_dir_all(format!("{folder}/additional_chat_templates")).unwrap();
    let write = |name, text: &dyn ToString| {
        fs::write(format!("{folder}/{name}"), text.to_string()).unwrap()
    };
    let prompts = |folder: &str| {
        let template = ChatTemplate::from_pretrained(folder).unwrap().unwrap();
        [None, Some(json!([{ "name": "f" }]))].map(|tools| {
            template.render(&user(""), &ChatOptions { tools, ..ChatOptions::default() }).unwrap()
        })
    };
    write("tokenizer.json", &byte_level_json());
    assert!(ChatTemplate::from_pretrained(&folder).unwrap().is_none());
    write("chat_template.json", &json!({ "chat_template": "{% broken" }));
    let broken = ChatTemplate::from_pretrained(&folder).unwrap().unwrap();
    let outcome = broken.render(&user(""), &ChatOptions::default());
    assert_refused(outcome, ErrorKind::Format, &["chat template", "line 1"]);

    let named = json!([
        { "name": "tool_use", "template": "b" }, { "name": "default", "template": "{{ bos_token }}" },
    ]);
    let config = json!({ "bos_token": { "content": "<s>" }, "chat_template": named });
    write("tokenizer_config.json", &config);
    assert_eq!(prompts(&folder), ["<s>", "b"]);
    write("chat_template.jinja", &"\u{feff}{{ bos_token }}\r\nc\r\n");
    assert_eq!(prompts(&folder), ["<s>\nc", "<s>\nc"]);
    write("additional_chat_templates/tool_use.jinja", &"d");
    let saved = format!("{folder}/saved");
    Tokenizer::from_pretrained(&folder).unwrap().save_pretrained(&saved).unwrap();
    assert_eq!(prompts(&saved), ["<s>\nc", "d"]);
    fs::remove_dir_all(folder).unwrap();
}
