//! Changing the rules of a queue that holds messages, as a policy does.

use crate::notes::Note;
use crate::{Outlet, Queue, Rules, Surroundings};

impl<O: Outlet> Queue<O> {
    /// The priorities and the filter must stay the same. Messages keep the time to live that they
    /// came with.
    pub fn set_rules(&mut self, rules: Rules, env: &Surroundings) {
        let old = std::mem::replace(&mut self.rules, rules);
        if old.message_ttl != rules.message_ttl {
            self.end_lifetime(old.message_ttl, env);
        }
        if old.max_bytes.is_some() != rules.max_bytes.is_some() {
            self.scale.reset(rules.max_bytes.map(|_| self.ready.clone()).unwrap_or_default());
        }
        if old.expires != rules.expires {
            self.note_use(env.now);
        }
        if rules.timers_need_content() && !old.timers_need_content() {
            self.forget_timers(env);
        }
    }

    fn end_lifetime(&mut self, ttl: Option<u64>, env: &Surroundings) {
        let earlier = &mut self.lifetimes.0;
        earlier.retain(|&(until, _)| self.live > 0 && until <= env.now + 1);
        // What came in this very millisecond came under the old value.
        earlier.extend((self.live > 0).then_some((env.now + 1, ttl)));
        if self.durable {
            self.log_note(&Note::Lifetimes(self.lifetimes.0.clone()), &env.log);
        }
    }
}
