//! What the transport carries: a group for the buckets' script, or a run of another script.

use redis::{Cmd, Value};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::transport::{Call, Job, Refusal};
use crate::{
    StoreError,
    error::Fault,
    store::{Closer, Group, Keys, Reply, Script, Slot},
};

pub(super) struct Request {
    /// With a script it has no entries, and only says where the request goes.
    pub(super) group: Group,
    pub(super) script: Option<Box<ScriptRun>>,
    pub(super) gathered_slot: Option<Slot>,
    /// If further callers may join it.
    pub(super) closer: Option<Closer>,
}

pub(super) struct ScriptRun {
    script: Script,
    texts: Option<oneshot::Sender<Vec<String>>>,
}

impl Call for Request {
    type Answer = Reply;

    fn slot(&self) -> Slot {
        self.gathered_slot.unwrap_or_else(|| Slot::of(self.group.digest.as_bytes()))
    }
}

impl Request {
    #[inline]
    pub(super) fn new(group: Group, keys: &Keys) -> Self {
        Self { gathered_slot: keys.gathered_slot(&group.digest), group, script: None, closer: None }
    }

    /// How often its group is to be run. No more callers join once this has been asked.
    #[inline]
    pub(super) fn callers(&self) -> u16 {
        self.closer.as_ref().map_or(1, Closer::shut)
    }

    /// The receiver has the script's reply by the time that the job is answered.
    pub(super) fn of_script(script: Script, keys: &Keys) -> (Self, oneshot::Receiver<Vec<String>>) {
        let (sender, texts) = oneshot::channel();
        let group =
            Group { digest: script.digest, client: None, entries: SmallVec::new(), numbers: None };
        let script = Some(Box::new(ScriptRun { script, texts: Some(sender) }));
        (Self { script, ..Self::new(group, keys) }, texts)
    }
}

impl ScriptRun {
    pub(super) fn command(&self, keys: &Keys, with_source: bool, may_be_proxy: bool) -> Cmd {
        let Script { code, digest, names, args } = &self.script;
        let mut command = Cmd::new();
        match with_source {
            true => command.arg("EVAL").arg(code.source),
            false => command.arg("EVALSHA").arg(code.sha1()),
        };
        command.arg(names.len() + 1);
        let mut key = Vec::new();
        match &names[..] {
            // While a slot migrates, a Cluster refuses a call with a second key that is missing.
            [name] if !may_be_proxy => keys.write(digest, name, &mut key),
            _ => keys.write_lead(digest, &mut key),
        }
        command.arg(key.as_slice());
        for name in names {
            keys.write(digest, name, &mut key);
            command.arg(key.as_slice());
        }
        command.arg(args);
        command
    }
}

/// Ends a script's job, unless it is to be sent again. Then it gives the reason.
pub(super) fn answer_script(
    job: &mut Job<Request>,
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
            job.answer(Reply { admitted: 1, levels: SmallVec::new(), ceiling: 0 });
        }
    }
    None
}
