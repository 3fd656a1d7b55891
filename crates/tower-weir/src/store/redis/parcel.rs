//! What the transport carries: a group for the buckets' script, or a run of another script.

use redis::{Cmd, Value};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::transport::{Call, Job, Refusal, Slot};
use crate::{
    StoreError,
    error::Fault,
    store::{Group, Keys, Reply, Script},
};

/// The name of the key that goes first. A proxy may hash the whole of that key, so it is
/// the same for everything with one digest.
pub(super) const LEAD: &str = "~";

pub(super) struct Parcel {
    /// With a script it has no entries, and only says where the parcel goes.
    pub(super) group: Group,
    pub(super) script: Option<Box<ScriptRun>>,
}

pub(super) struct ScriptRun {
    script: Script,
    texts: Option<oneshot::Sender<Vec<String>>>,
}

impl Call for Parcel {
    type Answer = Reply;

    fn slot(&self) -> Slot {
        Slot::of(self.group.digest.as_bytes())
    }
}

impl From<Group> for Parcel {
    #[inline]
    fn from(group: Group) -> Self {
        Self { group, script: None }
    }
}

impl Parcel {
    /// The receiver has the script's reply by the time that the job is answered.
    pub(super) fn of_script(script: Script) -> (Self, oneshot::Receiver<Vec<String>>) {
        let (sender, texts) = oneshot::channel();
        let group = Group { digest: script.digest, client: None, entries: SmallVec::new() };
        (Self { group, script: Some(Box::new(ScriptRun { script, texts: Some(sender) })) }, texts)
    }
}

impl ScriptRun {
    pub(super) fn command(&self, keys: &Keys, with_source: bool) -> Cmd {
        let Script { code, digest, names, args } = &self.script;
        let mut command = Cmd::new();
        match with_source {
            true => command.arg("EVAL").arg(code.source),
            false => command.arg("EVALSHA").arg(code.sha1()),
        };
        command.arg(names.len() + 1);
        let mut key = Vec::new();
        for name in [LEAD].into_iter().chain(names.iter().map(String::as_str)) {
            keys.write(digest, name, &mut key);
            command.arg(key.as_slice());
        }
        command.arg(args);
        command
    }
}

/// Ends a script's job, unless it is to be sent again. Then it gives the reason.
pub(super) fn answer_script(
    job: &mut Job<Parcel>,
    reply: Option<&Value>,
    refusal: Option<Refusal>,
) -> Option<Refusal> {
    let texts = reply.and_then(|reply| redis::from_redis_value_ref::<Vec<Vec<u8>>>(reply).ok());
    match (refusal, texts) {
        (Some(Refusal::Failed(error)), _) => job.refuse(error),
        (Some(refusal), _) => return Some(refusal),
        (None, None) => job.refuse(StoreError::new(Fault::Other, "the reply is not the script's")),
        (None, Some(texts)) => {
            let texts = texts.iter().map(|text| String::from_utf8_lossy(text).into_owned());
            if let Some(sender) = job.call.script.as_mut().and_then(|run| run.texts.take()) {
                let _ = sender.send(texts.collect());
            }
            job.answer(Reply { admitted: true, found: SmallVec::new() });
        }
    }
    None
}
