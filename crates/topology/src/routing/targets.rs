//! Where the bindings with one key or pattern lead.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::Destination;

/// Destinations, each with the number of bindings that lead to it.
#[derive(Clone, Debug, Default)]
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
