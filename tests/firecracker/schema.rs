//! docs/openapi.json, and the part of JSON Schema that it uses.

use std::sync::LazyLock;

use serde_json::Value;

pub static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap());

/// What `node` refers to, or else `node` itself.
pub fn resolve(node: &Value) -> &Value {
    match node["$ref"].as_str() {
        Some(target) => DOCUMENT.pointer(target.trim_start_matches('#')).expect(target),
        None => node,
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Whether `value` satisfies `schema`. A keyword that would go unchecked panics.
pub fn allows(schema: &Value, value: &Value) -> bool {
    let schema = resolve(schema);
    entries(schema).all(|(keyword, rule)| match keyword.as_str() {
        "type" => items(rule).chain([rule]).any(|name| name == type_of(value)),
        "enum" => items(rule).any(|choice| choice == value),
        "anyOf" => items(rule).any(|choice| allows(choice, value)),
        "minimum" => value.as_f64().is_none_or(|number| Some(number) >= rule.as_f64()),
        "maximum" => value.as_f64().is_none_or(|number| Some(number) <= rule.as_f64()),
        "items" => items(value).all(|item| allows(rule, item)),
        "required" => items(rule).all(|name| value.get(name.as_str().unwrap()).is_some()),
        "properties" => entries(value).all(|(name, field)| allows(&rule[name], field)),
        "additionalProperties" if rule == false => {
            entries(value).all(|(name, _)| schema["properties"].get(name).is_some())
        }
        "description" | "deprecated" => true,
        _ => panic!("the keyword {keyword:?} is not understood"),
    })
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
