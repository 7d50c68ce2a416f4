use serde_json::{Value, json};
use tannin::ErrorKind;
use tannin::text::ToolCallParser;

use crate::common::assert_refused;

const CALL: &str = r#"{"name": "f", "arguments": {"s": "é}\"</tool_call>"}}"#;

fn parser() -> ToolCallParser {
    let parameters =
        json!({ "properties": { "s": { "type": "string" }, "n": { "type": "integer" } } });
    let f = json!({ "type": "function", "function": { "name": "f", "parameters": parameters } });
    ToolCallParser::new(&json!([f, { "name": "g" }])).unwrap()
}

/// The text and the calls of a reply, which are the same however it is cut.
fn parse(reply: &str) -> (String, Vec<Value>) {
    let [whole, by_character] = [vec![reply], reply.split("").collect()].map(|pieces| {
        let mut parser = parser();
        let text: String = pieces.into_iter().map(|piece| parser.push(piece)).collect();
        let (rest, calls) = parser.finish();
        (text + &rest, calls.into_iter().map(|call| json!([call.name, call.arguments])).collect())
    });
    assert_eq!(whole, by_character);
    whole
}

#[test]
fn calls_are_found_in_each_format() {
    let f = json!(["f", { "s": "é}\"</tool_call>" }]);
    let (g, tagged) = (json!(["g", {}]), format!("<tool_call>\n{CALL}\n</tool_call>"));
    let xml = "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n\
        <parameter=n>\n12\n</parameter>\n</function>\n</tool_call>";
    for (reply, text, calls) in [
        (format!("{tagged}\n{tagged}\n"), "", vec![f.clone(), f.clone()]),
        (format!("1 < 2. {tagged} Done"), "1 < 2.  Done", vec![f.clone()]),
        (format!("<tool_call>{CALL}"), "", vec![f.clone()]),
        (format!("<think>a</think>\n\n{tagged}"), "<think>a</think>", vec![f.clone()]),
        (r#"{"name": "g", "parameters": {}}; {"name": "g"}"#.into(), "", vec![g.clone(); 2]),
        (format!(r#" [{CALL}, {{"name": "g", "arguments": "{{}}"}}]"#), "", vec![f, g]),
        (xml.into(), "", vec![json!(["f", { "s": "12", "n": 12 }])]),
    ] {
        assert_eq!(parse(&reply), (text.into(), calls), "{reply}");
    }
}

#[test]
fn what_is_no_call_of_a_known_tool_stays_text() {
    for reply in [
        r#"<tool_call>{"name": "h", "arguments": {}}</tool_call>"#,
        r#"<tool_call>{"name": "f", "argum"#,
        r#"{"name": "f", "arguments": 7}"#,
        r#"{"name": "f", "age": 7} and more"#,
        r#"Write {"name": "g"} for that"#,
        r#"<think><tool_call>{"name": "g"}</tool_call></think>"#,
        " [] <<tool_ca",
        "[<tool>é](b)",
        " \n",
    ] {
        assert_eq!(parse(reply), (reply.into(), vec![]));
    }
}

#[test]
fn only_what_may_be_a_call_is_held_back() {
    let mut parser = parser();
    let pieces =
        ["[", "Note] a <", "b> <tool", "s>", "<tool_call>{"].map(|piece| parser.push(piece));
    assert_eq!(pieces, ["", "[Note] a ", "<b> ", "<tools>", ""]);
}

#[test]
fn a_long_reply_is_read_once() {
    for unit in ["<", " ", "{", "<tool_call>", "a"] {
        let reply = unit.repeat(200_000);
        assert!(parse(&reply) == (reply, vec![]));
    }
}

#[test]
fn bad_tools_are_refused() {
    for (tools, phrase) in [
        (json!({ "name": "f" }), "must be a list"),
        (json!([{ "name": "f" }, { "type": "function", "function": {} }]), "tools[1]"),
        (json!([{ "name": "f", "parameters": "x" }]), "tools[0]"),
        (json!([{ "name": "f" }, { "name": "f" }]), "two tools"),
    ] {
        assert_refused(ToolCallParser::new(&tools), ErrorKind::Argument, &[phrase]);
    }
}
