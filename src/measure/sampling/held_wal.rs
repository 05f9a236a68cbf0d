//! Remembers the open transaction that has kept the most WAL in a subject's slot.

use super::Sample;
use crate::model::HeldWal;

#[derive(Default)]
pub struct HeldWalWatch {
    present: Option<HeldWal>,
    worst: Option<HeldWal>,
}

impl HeldWalWatch {
    pub fn record(&mut self, sample: &Sample) {
        let holder = sample.open_transaction.as_deref();
        self.present
            .take_if(|present| Some(present.holder.as_str()) != holder);
        let Some(holder) = holder else {
            return;
        };
        let present = self.present.get_or_insert_with(|| HeldWal {
            holder: holder.into(),
            from_seconds: sample.at_seconds,
            ..HeldWal::default()
        });
        present.to_seconds = sample.at_seconds;
        present.bytes = present.bytes.max(sample.held_bytes);
        if self
            .worst
            .as_ref()
            .is_none_or(|worst| worst.bytes <= present.bytes)
        {
            self.worst = Some(present.clone());
        }
    }

    pub fn worst(&self) -> Option<HeldWal> {
        self.worst.clone()
    }
}
