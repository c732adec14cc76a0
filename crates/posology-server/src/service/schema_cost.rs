//! Bounds on the stack and the heap that compiling a JSON schema takes.
//!
//! llguidance recurses once for each level of nesting, through each `$ref`, and for each property of an object. A
//! stack overflow aborts the process, so a schema is measured first, and compiled on a stack that is large enough.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::error::require;
use crate::{ApiError, limits};

// The frame sizes cover an unoptimised build.
const STACK_BYTES_PER_LEVEL: usize = 16 << 10;
const STACK_BYTES_PER_VALUE: usize = 2 << 10;
const HEAP_BYTES_PER_VALUE: usize = 1 << 10;
const HEAP_BYTES_PER_COPIED_VALUE: usize = 400;
const BASE_HEAP_BYTES: usize = 256 << 10;
const STRING_BYTES_PER_VALUE: usize = 16;
/// llguidance rejects a schema after this many intersections, so it makes no more copies than that.
const MAX_COPY_COUNT: usize = 50_000;
/// Bounds the recursion of [`AlternativeCounter`], which follows references.
const MAX_COUNTED_DEPTH: usize = 256;
const ALTERNATIVE_KEYWORDS: [&str; 2] = ["anyOf", "oneOf"];
/// Beside a `$ref`, these make the compiler intersect the target with another schema that can be large.
const INTERSECTED_KEYWORDS: [&str; 9] = [
    "allOf",
    "anyOf",
    "oneOf",
    "properties",
    "patternProperties",
    "additionalProperties",
    "required",
    "items",
    "prefixItems",
];

pub(super) struct SchemaCost {
    /// Beyond a thread's default stack.
    pub(super) stack_bytes: usize,
    /// For each copy of the compiled grammar.
    pub(super) heap_bytes: usize,
    /// For the copies that intersecting a `$ref` target makes during compilation.
    pub(super) intersection_bytes: usize,
}

#[derive(Default)]
struct Measurement<'a> {
    /// Each distinct `$ref`, with the index of the `$id` scope that it is resolved in.
    references: HashSet<(usize, &'a str)>,
    scope_count: usize,
    max_depth: usize,
    max_member_count: usize,
    max_alternative_count: usize,
    has_intersection: bool,
}

impl SchemaCost {
    /// Rejects a schema that is past a limit. `param` is the field that it came from.
    pub(super) fn measure(schema: &Value, param: &str) -> Result<Self, ApiError> {
        let mut measurement = Measurement::default();
        let size = measurement.visit_value(schema, 1, 0);
        let Measurement { references, max_depth, max_member_count, max_alternative_count, has_intersection, .. } =
            measurement;
        // Any part of the schema may be copied into each alternative of an intersection.
        let copy_count = if has_intersection {
            max_alternative_count.min(size).max(count_intersected_alternatives(schema))
        } else {
            0
        };
        let level_count = (references.len() + 1) * max_depth;
        require!(
            max_member_count <= limits::SCHEMA_PROPERTIES,
            param,
            "an object in the schema has {max_member_count} properties; the limit is {}",
            limits::SCHEMA_PROPERTIES
        );
        require!(
            size <= limits::SCHEMA_VALUES,
            param,
            "the schema expands to {size} JSON values; the limit is {}",
            limits::SCHEMA_VALUES
        );
        require!(
            level_count <= limits::SCHEMA_LEVELS,
            param,
            "{} `$ref` targets at a nesting depth of {max_depth} can nest {level_count} levels; the limit is {}",
            references.len(),
            limits::SCHEMA_LEVELS
        );
        Ok(Self {
            stack_bytes: level_count * STACK_BYTES_PER_LEVEL + size * STACK_BYTES_PER_VALUE,
            heap_bytes: BASE_HEAP_BYTES + size * HEAP_BYTES_PER_VALUE,
            intersection_bytes: copy_count * size * HEAP_BYTES_PER_COPIED_VALUE,
        })
    }
}

impl<'a> Measurement<'a> {
    /// Returns the number of values that `value` expands to. The JSON parser has already limited `depth`.
    fn visit_value(&mut self, value: &'a Value, depth: usize, scope: usize) -> usize {
        match value {
            Value::String(text) => 1 + text.len() / STRING_BYTES_PER_VALUE,
            Value::Array(items) => {
                items.iter().fold(1, |size, item| size.saturating_add(self.visit_value(item, depth + 1, scope)))
            }
            Value::Object(fields) => self.visit_object(fields, depth, scope),
            _ => 1,
        }
    }

    fn visit_object(&mut self, fields: &'a Map<String, Value>, depth: usize, mut scope: usize) -> usize {
        let get_string = |key| fields.get(key).and_then(Value::as_str);
        if get_string("$id").or(get_string("id")).is_some() {
            self.scope_count += 1;
            scope = self.scope_count;
        }
        self.references.extend(get_string("$ref").map(|reference| (scope, reference)));
        self.max_depth = self.max_depth.max(depth);
        let required_count = fields.get("required").and_then(Value::as_array).map_or(0, Vec::len);
        self.max_member_count = self.max_member_count.max(fields.len()).max(required_count);
        let alternative_count = count_alternatives(fields);
        self.max_alternative_count = self.max_alternative_count.max(alternative_count);
        let keyword_count = INTERSECTED_KEYWORDS.into_iter().filter(|&keyword| fields.contains_key(keyword)).count();
        let conjunct_count = fields.get("allOf").and_then(Value::as_array).map_or(0, Vec::len);
        self.has_intersection |= (fields.contains_key("$ref") && keyword_count > 0)
            || (keyword_count > 1 && ALTERNATIVE_KEYWORDS.iter().any(|&keyword| fields.contains_key(keyword)))
            || (conjunct_count > 0 && conjunct_count + keyword_count > 2);

        // The compiler copies a schema's other keywords into each of its alternatives.
        let (mut copied_size, mut single_size) = (0usize, 1usize);
        for (key, value) in fields {
            let size = match key.as_str() {
                "description" | "title" | "$comment" if value.is_string() => 0,
                _ => self.visit_value(value, depth + 1, scope).saturating_add(key.len() / STRING_BYTES_PER_VALUE),
            };
            let is_single = ALTERNATIVE_KEYWORDS.contains(&key.as_str()) || key == "$defs" || key == "definitions";
            let total = if is_single { &mut single_size } else { &mut copied_size };
            *total = total.saturating_add(size);
        }
        copied_size.saturating_mul(alternative_count).saturating_add(single_size)
    }
}

/// The number of alternatives in the product of a schema's `anyOf`, `oneOf` and `allOf`.
fn count_alternatives(fields: &Map<String, Value>) -> usize {
    let get_list = |key| fields.get(key).and_then(Value::as_array);
    let own_counts = ALTERNATIVE_KEYWORDS.into_iter().filter_map(get_list).map(Vec::len);
    let conjunct_counts = get_list("allOf").into_iter().flatten().filter_map(Value::as_object).map(count_alternatives);
    // A bound on the number of properties compiles to one alternative for each optional property.
    let has_bound = fields.contains_key("minProperties") || fields.contains_key("maxProperties");
    let property_count = fields.get("properties").and_then(Value::as_object).filter(|_| has_bound).map(Map::len);
    own_counts
        .chain(conjunct_counts)
        .chain(property_count)
        .fold(1, |product, count| product.saturating_mul(count.max(1)))
}

/// An upper bound on the alternatives that intersections produce at one position of a schema, or of one in a list.
fn count_intersected_alternatives(schemas: &Value) -> usize {
    let roots = schemas.as_array().map_or(std::slice::from_ref(schemas), Vec::as_slice);
    let count_root = |root| AlternativeCounter { root, counts_by_reference: HashMap::new() }.count_value(root, 0);
    roots.iter().map(count_root).max().unwrap_or(1)
}

/// Intersecting two objects intersects their properties too, so a schema counts as its widest part.
struct AlternativeCounter<'a> {
    root: &'a Value,
    counts_by_reference: HashMap<&'a str, usize>,
}

impl<'a> AlternativeCounter<'a> {
    fn count_value(&mut self, value: &'a Value, depth: usize) -> usize {
        match value {
            _ if depth > MAX_COUNTED_DEPTH => MAX_COPY_COUNT,
            Value::Array(items) => items.iter().map(|item| self.count_value(item, depth + 1)).max().unwrap_or(1),
            Value::Object(fields) => self.count_object(fields, depth),
            _ => 1,
        }
    }

    fn count_object(&mut self, fields: &'a Map<String, Value>, depth: usize) -> usize {
        let multiply = |product: usize, factor: usize| product.saturating_mul(factor.max(1)).min(MAX_COPY_COUNT);
        let (mut product, mut max_part_count) = (1, 1);
        for (key, value) in fields {
            let factor = match (key.as_str(), value) {
                // A nested identifier changes what references mean.
                ("$id", Value::String(_)) if depth > 0 => MAX_COPY_COUNT,
                ("$ref", Value::String(reference)) => self.count_reference(reference, depth + 1),
                ("anyOf" | "oneOf", Value::Array(items)) => {
                    items.iter().map(|item| self.count_value(item, depth + 1)).sum()
                }
                ("allOf", Value::Array(items)) => {
                    items.iter().map(|item| self.count_value(item, depth + 1)).fold(1, multiply)
                }
                _ => {
                    max_part_count = max_part_count.max(self.count_value(value, depth + 1));
                    1
                }
            };
            product = multiply(product, factor);
        }
        multiply(product, max_part_count)
    }

    fn count_reference(&mut self, reference: &'a str, depth: usize) -> usize {
        if let Some(&count) = self.counts_by_reference.get(reference) {
            return count;
        }
        // The compiler does not expand a reference within its own target.
        self.counts_by_reference.insert(reference, 1);
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let count = target.map_or(MAX_COPY_COUNT, |target| self.count_value(target, depth));
        self.counts_by_reference.insert(reference, count);
        count
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn intersected_alternatives_multiply_through_references_and_properties() {
        let definitions = json!({
            "choice": {"anyOf": [{"type": "string"}, {"type": "null"}, {"type": "integer"}]},
            "base": {"properties": {"a": {"$ref": "#/$defs/choice"}, "next": {"$ref": "#/$defs/base"}}},
        });
        let [choice, base] = ["choice", "base"].map(|name| json!({"$ref": format!("#/$defs/{name}")}));
        for (property, expected) in [
            (json!({"allOf": [base, {"required": ["a"]}]}), 3),
            (json!({"allOf": [choice, choice, choice]}), 27),
            (json!({"allOf": [base, base]}), 9),
            (json!({"allOf": vec![&choice; 40]}), MAX_COPY_COUNT),
            (json!({"allOf": [{"$ref": "#anchor"}, choice]}), MAX_COPY_COUNT),
        ] {
            let schema = json!({"$defs": definitions, "properties": {"x": property}});
            assert_eq!(count_intersected_alternatives(&schema), expected, "{property}");
        }
    }
}
