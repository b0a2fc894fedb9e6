//! Puts the figures of both brokers side by side.

use leveret_bench::units;
use serde::Serialize;

use super::figure::{Figure, Target, Unit};
use super::workloads::Row;

/// The figures of all runs of one row.
#[derive(Default)]
pub struct Measured {
    pub leveret: Vec<Figure>,
    pub peer: Vec<Figure>,
    pub relay: Vec<Figure>,
}

#[derive(Serialize)]
pub struct Line {
    row: &'static str,
    figure: String,
    unit: Unit,
    leveret: Option<Figure>,
    peer: Option<Figure>,
    relay: Option<f64>,
    /// How many times better Leveret is, whether that means higher or lower.
    ratio: Option<f64>,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Default, Serialize)]
pub struct Results {
    pub lines: Vec<Line>,
    pub failures: Vec<String>,
}

impl Results {
    pub fn add(&mut self, row: &Row, measured: &Measured) {
        for Figure { name, unit, .. } in measured.leveret.iter().chain(&measured.peer) {
            if self.lines.iter().any(|line| line.row == row.name && line.figure == *name) {
                continue;
            }
            let [leveret, peer, relay] = [&measured.leveret, &measured.peer, &measured.relay]
                .map(|figures| Figure::median(figures, name));
            let [ours, theirs, relay] =
                [&leveret, &peer, &relay].map(|figure| figure.as_ref().map(|figure| figure.value));
            let ratio = ours.zip(theirs).and_then(|(ours, theirs)| unit.advantage(ours, theirs));
            let target = row.targets.iter().find(|(figure, _)| figure == name).map(|entry| entry.1);
            self.lines.push(Line {
                row: row.name,
                figure: name.clone(),
                unit: *unit,
                leveret,
                peer,
                relay,
                ratio,
                target,
                met: target.zip(ours).and_then(|(target, ours)| target.is_met(ours, ratio, relay)),
            });
        }
    }

    /// A table without the columns that have nothing in them.
    pub fn to_markdown(&self) -> String {
        let filled = COLUMNS.iter().filter_map(|&(title, cell)| {
            let cells: Vec<_> = self.lines.iter().map(cell).collect();
            cells.iter().any(Option::is_some).then(|| pad_column(title, cells))
        });
        let columns: Vec<_> = filled.collect();
        let height = columns.first().map_or(0, Vec::len);
        let lines = (0..height).map(|line| {
            let cells: Vec<_> = columns.iter().map(|column| column[line].as_str()).collect();
            format!("| {} |\n", cells.join(" | "))
        });
        lines.chain(self.failures.iter().map(|failure| format!("\nFailed: {failure}\n"))).collect()
    }
}

type Cell = fn(&Line) -> Option<String>;

const COLUMNS: [(&str, Cell); 10] = [
    ("Workload", |line| match line.figure.as_str() {
        "rate" => Some(line.row.into()),
        figure => Some(format!("{}: {figure}", line.row)),
    }),
    ("Leveret", |line| Some(line.unit.show(line.leveret.as_ref()?.value))),
    ("Peer", |line| Some(line.unit.show(line.peer.as_ref()?.value))),
    ("Better by", |line| Some(units::number(line.ratio?) + "×")),
    ("Target", |line| Some(line.target?.show(line.unit, line.relay))),
    ("Met", |line| Some(if line.met? { "yes" } else { "**no**" }.into())),
    ("CPU/message", |line| cpu_per_message(line.leveret.as_ref()?)),
    ("Peer CPU/message", |line| cpu_per_message(line.peer.as_ref()?)),
    ("Cores (by thread)", |line| Some(line.leveret.as_ref()?.cpu.as_ref()?.cores_by_thread())),
    ("Generator cores", |line| Some(format!("{:.2}", line.leveret.as_ref()?.generator_cores?))),
];

fn cpu_per_message(figure: &Figure) -> Option<String> {
    Some(units::seconds(figure.cpu.as_ref()?.ns_per_message / 1e9))
}

/// The title, the rule and the cells, all of one width, so that the table reads in a terminal.
fn pad_column(title: &str, cells: Vec<Option<String>>) -> Vec<String> {
    let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
    let width = cells.iter().map(|cell| cell.chars().count()).fold(title.len(), usize::max);
    let rule = "-".repeat(width);
    let texts = [title, &rule].into_iter().chain(cells.iter().map(String::as_str));
    texts.map(|text| format!("{text:width$}")).collect()
}
