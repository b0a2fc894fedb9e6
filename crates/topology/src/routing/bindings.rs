//! An exchange's bindings, with the index that its type routes by.

use std::collections::BTreeSet;

use foldhash::HashMap;
use leveret_message::{Table, TableRef};

use super::targets::Targets;
use super::topic::Trie;
use super::{Envelope, MAX_STEPS, headers};
use crate::{Binding, Destination, ExchangeKind};

#[derive(Debug)]
enum Index {
    Direct(HashMap<Box<[u8]>, Targets>),
    Fanout(Targets),
    Topic(Trie),
    Headers,
}

#[derive(Debug)]
pub(crate) struct Bindings {
    all: BTreeSet<Binding>,
    index: Index,
}

impl Bindings {
    pub fn new(kind: ExchangeKind) -> Self {
        let index = match kind {
            ExchangeKind::Direct => Index::Direct(HashMap::default()),
            ExchangeKind::Fanout => Index::Fanout(Targets::None),
            ExchangeKind::Topic => Index::Topic(Trie::default()),
            ExchangeKind::Headers => Index::Headers,
        };
        Self { all: BTreeSet::new(), index }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn contains(&self, binding: &Binding) -> bool {
        self.all.contains(binding)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Binding> {
        self.all.iter()
    }

    pub fn to(&self, destination: &Destination) -> impl Iterator<Item = &Binding> {
        let first = Binding {
            destination: destination.clone(),
            key: "".into(),
            arguments: Table::default(),
        };
        self.all.range(first..).take_while(move |binding| binding.destination == *destination)
    }

    pub fn insert(&mut self, binding: Binding) -> bool {
        if self.contains(&binding) {
            return false;
        }
        let (key, destination) = (binding.key.as_bytes(), binding.destination.clone());
        match &mut self.index {
            Index::Direct(keys) => keys.entry(key.into()).or_default().add(destination),
            Index::Fanout(targets) => targets.add(destination),
            Index::Topic(trie) => trie.insert(key, destination),
            Index::Headers => {}
        }
        self.all.insert(binding)
    }

    pub fn remove(&mut self, binding: &Binding) -> bool {
        if !self.all.remove(binding) {
            return false;
        }
        let (key, destination) = (binding.key.as_bytes(), &binding.destination);
        match &mut self.index {
            Index::Direct(keys) => {
                keys.get_mut(key).into_iter().for_each(|targets| targets.remove(destination));
                if keys.get(key).is_some_and(Targets::is_empty) {
                    keys.remove(key);
                }
            }
            Index::Fanout(targets) => targets.remove(destination),
            Index::Topic(trie) => trie.remove(key, destination),
            Index::Headers => {}
        }
        true
    }

    pub fn reads_headers(&self) -> bool {
        matches!(self.index, Index::Headers)
    }

    /// Reports each matching destination at least once, unless `steps` passes its limit first.
    pub fn matching<'a>(
        &'a self,
        envelope: Envelope<'_>,
        steps: &mut usize,
        mut found: impl FnMut(&'a Destination),
    ) {
        *steps += envelope.keys.len();
        match &self.index {
            Index::Direct(keys) => {
                let matches = envelope.keys.iter().filter_map(|&key| keys.get(key));
                matches.for_each(|targets| *steps += targets.for_each(&mut found));
            }
            Index::Fanout(targets) => *steps += targets.for_each(&mut found),
            Index::Topic(trie) => {
                envelope.keys.iter().for_each(|key| trie.matching(key, steps, &mut found))
            }
            Index::Headers => {
                // Reading a table takes a step for roughly each entry.
                let cost = |table: TableRef<'_>| 1 + table.as_bytes().len() / 16;
                let headers = headers::Sorted::new(envelope.headers);
                *steps += cost(envelope.headers);
                for binding in self.iter() {
                    *steps += cost(binding.arguments.view());
                    if *steps > MAX_STEPS {
                        return;
                    }
                    if headers.satisfy(binding.arguments.view()) {
                        found(&binding.destination);
                    }
                }
            }
        }
    }
}
