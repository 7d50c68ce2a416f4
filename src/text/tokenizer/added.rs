//! Which tokens `transformers` matches whole in a text, from the four files that may list them.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::class::Class;
use super::definition::Definition;
use super::settings::Settings;
use crate::Result;
use crate::text::config::Config;
use crate::text::invalid;

/// In the order in which they get their ids, if the vocabulary lacks them.
pub const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Sets the added tokens of `definition`, and the roles in `settings`. `numbered` is the content of
/// an `added_tokens.json`.
pub fn gather(
    class: Class,
    config: &Config,
    numbered: &Config,
    definition: &mut Definition,
    settings: &mut Settings,
) -> Result<()> {
    let (roles, extra) = (roles(class, config, settings)?, extra(class, config)?);
    let special = || roles.iter().map(|role| &role.1).chain(&extra);
    let named: HashSet<_> = roles.iter().map(|role| &role.1.content).collect();

    let mut listed = BTreeMap::new();
    if let Some(all) = config.optional::<&Map<_, _>>("added_tokens_decoder")? {
        for (id, token) in all {
            let id =
                id.parse().map_err(|_| invalid(format!("an added token has the id {id:?}")))?;
            listed.insert(id, parse("added_tokens_decoder", token, false)?);
        }
    } else {
        let special: HashSet<_> = special().map(|token| &token.content).collect();
        for (content, id) in &numbered.values {
            let id =
                id.as_u64().ok_or_else(|| numbered.unsupported(content, "it should be an id"))?;
            listed.insert(id, AddedToken::from(content, special.contains(content)));
        }
        listed.extend(definition.added_ids.iter().copied().zip(definition.added.iter().cloned()));
    }

    // A later token takes the place of an earlier one with the same content.
    let mut added = if class == Class::Generic { definition.added.clone() } else { Vec::new() };
    let kept: HashSet<_> = added.iter().cloned().collect();
    added.extend(listed.into_values().filter(|token| !kept.contains(token)).map(|token| {
        let special = token.special || named.contains(&token.content);
        token.special(special)
    }));
    let known: HashSet<_> = added.iter().map(|token| token.content.clone()).collect();
    added.extend(special().filter(|token| !known.contains(&token.content)).cloned());
    if class == Class::Qwen2 {
        added.extend(special().map(|token| AddedToken::from(&token.content, true)));
    }
    definition.added = added;
    settings.tokens = roles.into_iter().map(|(key, token)| (key, token.content)).collect();
    Ok(())
}

/// The special tokens that have a name, the usual ones first.
fn roles(class: Class, config: &Config, settings: &Settings) -> Result<Vec<(String, AddedToken)>> {
    let mut roles = Vec::new();
    for (key, default) in ROLES.into_iter().zip(class.tokens()) {
        let default = Some(default).filter(|token| !token.is_empty()).or(settings.token(key));
        let default = Value::from(default);
        // A null takes the class's own token away.
        let value =
            config.values.iter().find(|member| member.0 == key).map_or(&default, |member| member.1);
        if !value.is_null() {
            let mut token = parse(key, value, true)?;
            let strips = matches!(class, Class::MpNet | Class::Camembert);
            token.lstrip |= strips && key == "mask_token" && value.is_string();
            roles.push((key.to_owned(), token));
        }
    }
    let own = config.values.iter().filter(|(key, value)| {
        let is_token = value.is_string() || value["content"].is_string();
        key.ends_with("_token") && !ROLES.contains(&key.as_str()) && is_token
    });
    let named = config.value("extra_special_tokens").and_then(Value::as_object);
    for (key, value) in own.chain(named.into_iter().flatten()) {
        roles.push((key.clone(), parse(key, value, true)?));
    }
    Ok(roles)
}

/// The special tokens that have no name.
fn extra(class: Class, config: &Config) -> Result<Vec<AddedToken>> {
    for key in ["extra_special_tokens", "additional_special_tokens"] {
        if let Some(all) = config.value(key).and_then(Value::as_array).filter(|all| !all.is_empty())
        {
            return all.iter().map(|token| parse(key, token, true)).collect();
        }
    }
    let unused =
        ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"].map(|token| AddedToken::from(token, true));
    Ok(if class == Class::Camembert { unused.into() } else { Vec::new() })
}

/// A token is a string, or an object with its content and any of its flags.
fn parse(key: &str, value: &Value, is_special: bool) -> Result<AddedToken> {
    let content = value.as_str().or(value["content"].as_str());
    let content =
        content.ok_or_else(|| invalid(format!("its {key} has {value}, which is no token")))?;
    let special = is_special || value["special"] == true;
    Ok(AddedToken {
        content: content.into(),
        single_word: value["single_word"] == true,
        lstrip: value["lstrip"] == true,
        rstrip: value["rstrip"] == true,
        normalized: value["normalized"].as_bool().unwrap_or(!special),
        special,
    })
}
