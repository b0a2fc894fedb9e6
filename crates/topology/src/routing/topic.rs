//! Topic patterns in a trie. Matching moves a set of nodes along the key, word by word, so it never
//! backtracks: its cost is at most the words times the nodes, whatever the patterns.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::MAX_STEPS;
use super::targets::Targets;
use crate::Destination;

type Word = SmallVec<[u8; 16]>;
type Nodes<'a> = SmallVec<[&'a Trie; 16]>;

#[derive(Clone, Debug, Default)]
pub(super) struct Trie {
    literals: HashMap<Word, Trie>,
    star: Option<Box<Trie>>,
    hash: Option<Box<Trie>>,
    /// Reached by `#`, so it also takes any further words.
    repeats: bool,
    targets: Targets,
}

/// The empty key has no words, but `a.` has two.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

impl Trie {
    pub fn insert(&mut self, pattern: &[u8], destination: Destination) {
        let node = words(pattern).fold(self, |node, word| match word {
            b"*" => node.star.get_or_insert_default(),
            b"#" => {
                node.hash.get_or_insert_with(|| Box::new(Self { repeats: true, ..Self::default() }))
            }
            _ => node.literals.entry(word.into()).or_default(),
        });
        node.targets.add(destination);
    }

    pub fn remove(&mut self, pattern: &[u8], destination: &Destination) {
        self.remove_below(&mut words(pattern), destination);
    }

    /// Returns whether the node is left empty.
    fn remove_below<'a>(
        &mut self,
        words: &mut impl Iterator<Item = &'a [u8]>,
        destination: &Destination,
    ) -> bool {
        match words.next() {
            None => self.targets.remove(destination),
            Some(b"*") => drop(self.star.take_if(|child| child.remove_below(words, destination))),
            Some(b"#") => drop(self.hash.take_if(|child| child.remove_below(words, destination))),
            Some(word) => {
                if self
                    .literals
                    .get_mut(word)
                    .is_some_and(|child| child.remove_below(words, destination))
                {
                    self.literals.remove(word);
                }
            }
        }
        self.targets.is_empty()
            && self.literals.is_empty()
            && self.star.is_none()
            && self.hash.is_none()
    }

    /// Gives up when `steps` passes its limit.
    pub fn matching<'a>(
        &'a self,
        key: &[u8],
        steps: &mut usize,
        found: &mut impl FnMut(&'a Destination),
    ) {
        let (mut active, mut next) = (&mut Nodes::new(), &mut Nodes::new());
        self.enter(active);
        for word in words(key) {
            if *steps > MAX_STEPS {
                return;
            }
            for &node in active.iter() {
                if node.repeats {
                    next.push(node);
                }
                for child in [node.literals.get(word), node.star.as_deref()].into_iter().flatten() {
                    child.enter(next);
                }
            }
            *steps += 1 + next.len();
            if next.len() > 1 {
                next.sort_unstable_by_key(|&node| std::ptr::from_ref(node));
                next.dedup_by_key(|node| std::ptr::from_ref(*node));
            }
            std::mem::swap(&mut active, &mut next);
            next.clear();
        }
        active.iter().for_each(|node| *steps += node.targets.for_each(found));
    }

    /// Adds this node, and those that `#` reaches from it without taking a word.
    #[inline]
    fn enter<'a>(&'a self, nodes: &mut Nodes<'a>) {
        let mut node = Some(self);
        while let Some(entered) = node {
            nodes.push(entered);
            node = entered.hash.as_deref();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueueId;

    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            (["#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            ([word, rest @ ..], [first, tail @ ..]) => {
                (*word == "*" || word == first) && matches(rest, tail)
            }
            _ => false,
        }
    }

    #[test]
    fn agrees_with_backtracking_and_leaves_nothing_behind() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = |choices: &[&'static str]| -> Vec<&str> {
            (0..rng.usize(..6)).map(|_| choices[rng.usize(..choices.len())]).collect()
        };
        let patterns: Vec<_> = (0..200).map(|_| random(&["a", "b", "*", "#"])).collect();
        let destination = |index: usize| Destination::Queue(QueueId(index as u64));
        let mut trie = Trie::default();
        for (index, pattern) in patterns.iter().enumerate() {
            trie.insert(pattern.join(".").as_bytes(), destination(index));
        }
        for key in (0..300).map(|_| random(&["a", "b", "c", "*"])) {
            let mut found = Vec::new();
            trie.matching(key.join(".").as_bytes(), &mut 0, &mut |destination| {
                found.push(destination.clone())
            });
            found.sort();
            let expected = (0..patterns.len()).filter(|&index| matches(&patterns[index], &key));
            assert_eq!(found, Vec::from_iter(expected.map(destination)), "{key:?}");
        }
        for (index, pattern) in patterns.iter().enumerate() {
            trie.remove(pattern.join(".").as_bytes(), &destination(index));
        }
        assert!(trie.literals.is_empty() && trie.star.is_none() && trie.hash.is_none());
    }

    #[test]
    fn chained_wildcards_take_polynomial_steps() {
        for pattern in ["#.".repeat(127) + "z", "#.a.".repeat(63) + "z", "#.*.".repeat(63) + "z"] {
            let mut trie = Trie::default();
            trie.insert(pattern.as_bytes(), Destination::Queue(QueueId(1)));
            let key = "a.".repeat(127) + "b";
            let mut steps = 0;
            trie.matching(key.as_bytes(), &mut steps, &mut |_| panic!("{pattern} cannot match"));
            assert!(steps <= 2 * 128 * 128, "{pattern}: {steps}");
        }
    }
}
