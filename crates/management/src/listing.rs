//! Filtering, sorting, paging and choosing columns, for every list.

use std::cmp::Ordering;

use leveret_topology::Pattern;
use serde_json::{Map, Value, json};

use crate::call::Query;
use crate::fault::{Answer, Fault, content, ok};

const PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 200;

/// `path` has dots between its keys.
fn lookup<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(value, |value, key| value.get(key))
}

fn order(a: &Value, b: &Value) -> Ordering {
    let parts = |value: &Value| (!value.is_null(), value.as_f64(), value.as_bool());
    parts(a)
        .partial_cmp(&parts(b))
        .unwrap_or(Ordering::Equal)
        .then_with(|| a.as_str().cmp(&b.as_str()))
}

pub(crate) fn write_array(items: impl Iterator<Item = Value>, text: &mut Vec<u8>) {
    use serde::Serializer;
    _ = serde_json::Serializer::new(text).collect_seq(items);
}

impl Query {
    /// How many of `all` items will be rendered, at most.
    pub fn shown_of(&self, all: usize) -> usize {
        let is_paged =
            self.text("page").is_some() && self.text("sort").is_none_or(|key| key == "name");
        if is_paged { all.min(MAX_PAGE_SIZE) } else { all }
    }

    /// Whether the reply will show the top-level `field`.
    pub fn wants(&self, field: &str) -> bool {
        self.text("columns").is_none_or(|columns| {
            columns.split(',').any(|path| path.split('.').next() == Some(field))
        })
    }

    pub fn narrow(&self, whole: Value) -> Value {
        let Some(columns) = self.text("columns") else { return whole };
        let mut part = Value::Object(Map::new());
        for path in columns.split(',').take(MAX_COLUMNS) {
            if let Some(value) = lookup(&whole, path) {
                *path.split('.').fold(&mut part, |part, key| &mut part[key]) = value.clone();
            }
        }
        part
    }

    pub fn one(&self, item: Option<Value>) -> Answer {
        ok(self.narrow(item.ok_or_else(Fault::not_found)?))
    }

    pub fn values(&self, items: Vec<Value>) -> Answer {
        self.list(items, |item| item["name"].as_str().unwrap_or_default(), Value::clone)
    }

    /// `items` are in their usual order. Each is rendered only when needed, and not kept.
    pub fn list<T>(
        &self,
        mut items: Vec<T>,
        name: impl Fn(&T) -> &str,
        render: impl Fn(&T) -> Value,
    ) -> Answer {
        let total = items.len();
        if let Some(text) = self.text("name").filter(|_| self.flag("use_regex")) {
            let pattern = Pattern::from(format!("(?i){text}"));
            pattern.check().map_err(Fault::bad)?;
            items.retain(|item| pattern.matches(name(item)));
        } else if let Some(text) = self.text("name").map(str::to_lowercase) {
            items.retain(|item| name(item).to_lowercase().contains(&text));
        }
        match self.text("sort") {
            None => {}
            Some("name") => items.sort_by(|a, b| name(a).cmp(name(b))),
            Some(path) => {
                let key = |item: &T| lookup(&render(item), path).cloned().unwrap_or_default();
                let mut keyed = Vec::from_iter(items.into_iter().map(|item| (key(&item), item)));
                keyed.sort_by(|a, b| order(&a.0, &b.0));
                items = keyed.into_iter().map(|(_, item)| item).collect();
            }
        }
        if self.flag("sort_reverse") {
            items.reverse();
        }
        let show = |item| self.narrow(render(item));
        let Some(page) = self.number::<usize>("page")? else {
            let mut text = Vec::new();
            write_array(items.iter().map(show), &mut text);
            return Ok(content("application/json", text));
        };
        let size = self.number("page_size")?.unwrap_or(PAGE_SIZE);
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(Fault::bad(format_args!(
                "pages start at 1, and hold from 1 to {MAX_PAGE_SIZE} items"
            )));
        }
        let beyond =
            || Fault::bad(format_args!("page_out_of_range: page {page} of {} items", items.len()));
        let shown =
            items.chunks(size).nth(page - 1).or((page == 1).then_some(&[])).ok_or_else(beyond)?;
        ok(json!({
            "items": Vec::from_iter(shown.iter().map(show)),
            "page": page,
            "page_size": size,
            "page_count": items.len().div_ceil(size),
            "item_count": shown.len(),
            "filtered_count": items.len(),
            "total_count": total,
        }))
    }
}
