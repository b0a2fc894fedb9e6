//! Finds the shard that most of a client's recent traffic involves, by majority vote.

/// The lead at which moving to the shard pays, and the most that a lead may grow to.
const CONVINCING: u8 = 16;
const MAX_LEAD: u8 = 64;

#[derive(Debug, Default)]
pub(super) struct Affinity {
    leader: usize,
    lead: u8,
}

impl Affinity {
    pub fn note(&mut self, shard: usize) {
        if self.lead == 0 {
            self.leader = shard;
        }
        // A vote against counts double, or evenly spread traffic would wander into a lead.
        self.lead = if shard == self.leader {
            MAX_LEAD.min(self.lead + 1)
        } else {
            self.lead.saturating_sub(2)
        };
    }

    pub fn favourite(&self) -> Option<usize> {
        (self.lead >= CONVINCING).then_some(self.leader)
    }
}
