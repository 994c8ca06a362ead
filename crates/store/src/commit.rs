//! Takes a volume's changes to the disk, and then the new head to the key holder.

use std::sync::Arc;

use cloister_wire::Head;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{
    Disk, Error, KeyHolder, Result, log,
    store::State,
    volume::{Checkpoint, Volume},
};

/// Where the last commit lies.
pub(crate) struct Position {
    pub(crate) head: Head,
    pub(crate) slot: usize,
    pub(crate) log_end: u64,
}

/// What a caller waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The changes up to this version are committed.
    Durable(u64),
    /// A commit of its own is made, even an empty one.
    Commit,
    /// A checkpoint of its own is made.
    Checkpoint,
    /// The key holder has said once more that the store is still this process's.
    Confirmation,
}

/// Lets one caller commit at a time, for all who wait.
pub(crate) struct Queue {
    turn: Mutex<Turn>,
    finished: Condvar,
}

struct Turn {
    /// `None` while someone is using it.
    committer: Option<Committer>,
    durable: u64,
    /// How many confirmations have begun, and the number of the latest that succeeded.
    confirmations: (u64, u64),
    /// How many commits have failed, and why the last did.
    failures: (u64, Error),
}

struct Committer {
    disk: Arc<dyn Disk>,
    holder: Box<dyn KeyHolder>,
    position: Position,
    /// The last commit, while the key holder may not have it. No other is written until it does.
    unconfirmed: Option<(u64, Option<Checkpoint>)>,
    durable: u64,
}

impl Queue {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        holder: Box<dyn KeyHolder>,
        position: Position,
        is_confirmed: bool,
    ) -> Self {
        let unconfirmed = (!is_confirmed).then_some((0, None));
        let committer = Some(Committer { disk, holder, position, unconfirmed, durable: 0 });
        Self {
            turn: Mutex::new(Turn {
                committer,
                durable: 0,
                confirmations: (0, 0),
                failures: (0, Error::Busy),
            }),
            finished: Condvar::new(),
        }
    }

    pub(crate) fn wait_until_idle(&self) {
        self.finished.wait_while(&mut self.turn.lock(), |turn| turn.committer.is_none());
    }

    pub(crate) fn reach(&self, goal: Goal, state: &Mutex<State>) -> Result<()> {
        let mut turn = self.turn.lock();
        let (earlier_failures, earlier_confirmations) = (turn.failures.0, turn.confirmations.0);
        let mut committer = loop {
            // A confirmation serves all who were waiting when it began.
            if matches!(goal, Goal::Durable(version) if version <= turn.durable)
                || (goal == Goal::Confirmation && turn.confirmations.1 > earlier_confirmations)
            {
                return Ok(());
            }
            // Those who waited through an outage do not each wait through it again.
            if turn.failures.0 > earlier_failures {
                return Err(turn.failures.1.clone());
            }
            match turn.committer.take() {
                Some(committer) => break committer,
                None => self.finished.wait(&mut turn),
            }
        };
        turn.confirmations.0 += u64::from(goal == Goal::Confirmation);
        let result = MutexGuard::unlocked(&mut turn, || committer.reach(goal, state));
        if goal == Goal::Confirmation && result.is_ok() {
            turn.confirmations.1 = turn.confirmations.0;
        }
        if let Err(error) = &result {
            turn.failures = (turn.failures.0 + 1, error.clone());
            // After a failed flush, nobody knows what the disk holds.
            if !matches!(error, Error::Outage(_)) {
                state.lock().failure.get_or_insert_with(|| error.clone());
            }
        }
        (turn.durable, turn.committer) = (committer.durable, Some(committer));
        drop(turn);
        self.finished.notify_all();
        result
    }
}

impl Committer {
    fn reach(&mut self, goal: Goal, state: &Mutex<State>) -> Result<()> {
        state.lock().check()?;
        if goal == Goal::Confirmation {
            self.unconfirmed.get_or_insert((self.durable, None));
        }
        self.confirm(state)?;
        match goal {
            Goal::Confirmation => return Ok(()),
            Goal::Durable(version) if version <= self.durable => return Ok(()),
            _ => {}
        }

        // The volume is free again before the disk is waited for.
        let mut locked = state.lock();
        locked.check()?;
        let version = locked.volume.version;
        let prepared = self.prepare(&mut locked.volume, goal);
        let (commit, checkpoint) = locked.note(prepared)?;
        drop(locked);

        if checkpoint.is_some() {
            self.disk.flush()?;
        }
        self.disk.write_at(commit.offset, &commit.bytes)?;
        self.disk.flush()?;
        self.position = match checkpoint {
            Some(_) => {
                Position { head: commit.head, slot: 1 - self.position.slot, log_end: log::START }
            }
            None => Position {
                head: commit.head,
                log_end: commit.offset + commit.bytes.len() as u64,
                ..self.position
            },
        };
        state.lock().head = commit.head;
        self.unconfirmed = Some((version, checkpoint));
        self.confirm(state)
    }

    fn prepare(
        &self,
        volume: &mut Volume,
        goal: Goal,
    ) -> Result<(log::Commit, Option<Checkpoint>)> {
        let Position { head, slot, log_end } = self.position;
        let fits = |changes: &Vec<u8>| log_end + log::record_len(changes) as u64 <= log::END;
        match volume.take_journal().filter(fits).filter(|_| goal != Goal::Checkpoint) {
            Some(changes) => Ok((log::record(volume.cipher(), log_end, head, &changes), None)),
            None => {
                let (content, checkpoint) = volume.checkpoint()?;
                Ok((log::root(volume.cipher(), 1 - slot, head, &content), Some(checkpoint)))
            }
        }
    }

    fn confirm(&mut self, state: &Mutex<State>) -> Result<()> {
        if self.unconfirmed.is_some() {
            self.holder.advance(self.position.head)?;
        }
        if let Some((version, checkpoint)) = self.unconfirmed.take() {
            self.durable = version;
            checkpoint.into_iter().for_each(|checkpoint| state.lock().volume.settle(checkpoint));
        }
        Ok(())
    }
}
