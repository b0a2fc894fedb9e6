//! What a command answers, in each of the formats.

use std::borrow::Cow;
use std::io::{self, Write};

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Format {
    Table,
    PrettyTable,
    Csv,
    Json,
}

pub enum Output {
    Done,
    /// Left out by `--quiet`, like the banner.
    Remark(String),
    Message(String),
    Table(Table),
    /// Lines of text, and the same facts as JSON.
    Report(Vec<String>, Value),
}

pub struct Table {
    pub keys: Vec<&'static str>,
    pub rows: Vec<Vec<Value>>,
}

/// Whether a character could move the cursor, start a line or reorder the text around it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_unsafe(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    text.chars().for_each(|c| if is_unsafe(c) { safe += &escape(c) } else { safe.push(c) });
    safe.into()
}

pub fn printable(text: &str) -> Cow<'_, str> {
    replace_unsafe(text, |character| character.escape_default().collect())
}

/// On one line, with the characters that JSON allows but a terminal obeys escaped too.
pub fn json_text(value: &Value) -> String {
    replace_unsafe(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c))).into()
}

/// A value as RabbitMQ's tools show it: bare text, and lists as `[a, b]`.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(text)).join(", ")).into()
        }
        other => other.to_string().into(),
    }
}

/// The elements of an array, and none of anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Output {
    pub fn write(self, format: Format, headers: bool, out: &mut impl Write) -> io::Result<()> {
        let (lines, json) = match self {
            Self::Table(table) => return table.write(format, headers, out),
            Self::Done => (vec![], json!({"result": "ok"})),
            Self::Remark(line) | Self::Message(line) => {
                (vec![line.clone()], json!({"result": "ok", "message": line}))
            }
            Self::Report(lines, json) => (lines, json),
        };
        match format {
            Format::Json => writeln!(out, "{}", json_text(&json)),
            _ => lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))),
        }
    }
}

impl Table {
    fn write(self, format: Format, headers: bool, out: &mut impl Write) -> io::Result<()> {
        // RabbitMQ prints no header over no rows, and scripts count lines.
        let header = Vec::from_iter(self.keys.iter().map(|&key| Value::from(key)));
        let header = (headers && !self.rows.is_empty()).then_some(&header);
        let mut lines = (header.into_iter().chain(&self.rows))
            .map(|row| Vec::from_iter(row.iter().map(|cell| printable(&text(cell)).into_owned())));
        match format {
            Format::Json => self.write_json(out),
            Format::Table => lines.try_for_each(|cells| writeln!(out, "{}", cells.join("\t"))),
            Format::Csv => lines.try_for_each(|cells| {
                let cells = Vec::from_iter(cells.iter().map(|cell| cell.replace('"', "\"\"")));
                writeln!(out, "\"{}\"", cells.join("\",\""))
            }),
            Format::PrettyTable => write_boxed(&Vec::from_iter(lines), headers, out),
        }
    }

    /// A row to a line, with the keys in the order that was asked for.
    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "[")?;
        for (index, row) in self.rows.iter().enumerate() {
            let fields = self.keys.iter().zip(row);
            let fields = fields.map(|(key, cell)| format!("\"{key}\":{}", json_text(cell)));
            let comma = if index == 0 { "" } else { "," };
            writeln!(out, "{comma}{{{}}}", Vec::from_iter(fields).join(","))?;
        }
        writeln!(out, "]")
    }
}

fn write_boxed(lines: &[Vec<String>], headers: bool, out: &mut impl Write) -> io::Result<()> {
    let Some(first) = lines.first() else { return Ok(()) };
    let widest = |column: usize| lines.iter().map(|cells| cells[column].width()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..first.len()).map(widest));
    let rules = Vec::from_iter(widths.iter().map(|width| "─".repeat(width + 2)));
    writeln!(out, "┌{}┐", rules.join("┬"))?;
    for (index, cells) in lines.iter().enumerate() {
        for (cell, width) in cells.iter().zip(&widths) {
            write!(out, "│ {cell}{} ", " ".repeat(width - cell.width()))?;
        }
        writeln!(out, "│")?;
        if headers && index == 0 {
            writeln!(out, "├{}┤", rules.join("┼"))?;
        }
    }
    writeln!(out, "└{}┘", rules.join("┴"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_keeps_a_hostile_name_inside_its_cell() {
        #[rustfmt::skip]
        let cases = [
            (Format::Table, "name\ttags\n中\\n\"\\u{9b}\t[a, b]\n"),
            (Format::Csv, "\"name\",\"tags\"\n\"中\\n\"\"\\u{9b}\",\"[a, b]\"\n"),
            (Format::Json, "[\n{\"name\":\"中\\n\\\"\\u009b\",\"tags\":[\"a\",\"b\"]}\n]\n"),
            (Format::PrettyTable, "┌─────────────┬────────┐\n\
                                   │ name        │ tags   │\n\
                                   ├─────────────┼────────┤\n\
                                   │ 中\\n\"\\u{9b} │ [a, b] │\n\
                                   └─────────────┴────────┘\n"),
        ];
        for (format, expected) in cases {
            let rows = vec![vec![json!("中\n\"\u{9b}"), json!(["a", "b"])]];
            let mut out = Vec::new();
            Table { keys: vec!["name", "tags"], rows }.write(format, true, &mut out).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
