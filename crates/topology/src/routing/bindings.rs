//! An exchange's bindings, with the index that its type routes by.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use leveret_message::{Table, TableRef};

use super::topic::Trie;
use super::{Envelope, MAX_STEPS, headers};
use crate::{Binding, Destination, ExchangeKind};

/// Destinations, each with the number of bindings that lead to it.
#[derive(Debug, Default)]
pub(super) enum Targets {
    #[default]
    None,
    /// The usual case, which needs no allocation.
    One(Destination),
    Many(BTreeMap<Destination, usize>),
}

impl Targets {
    pub fn add(&mut self, destination: Destination) {
        match self {
            Self::None => *self = Self::One(destination),
            Self::One(first) => {
                *self = Self::Many([(first.clone(), 1)].into());
                self.add(destination);
            }
            Self::Many(counts) => *counts.entry(destination).or_default() += 1,
        }
    }

    /// `destination` must have been added.
    pub fn remove(&mut self, destination: &Destination) {
        if let Self::Many(counts) = self {
            match counts.entry(destination.clone()) {
                Entry::Occupied(last) if *last.get() == 1 => drop(last.remove()),
                entry => drop(entry.and_modify(|count| *count -= 1)),
            }
            if !counts.is_empty() {
                return;
            }
        }
        *self = Self::None;
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Returns how many there were.
    pub fn for_each<'a>(&'a self, found: &mut impl FnMut(&'a Destination)) -> usize {
        match self {
            Self::None => 0,
            Self::One(destination) => {
                found(destination);
                1
            }
            Self::Many(counts) => counts.keys().map(found).count(),
        }
    }
}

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
