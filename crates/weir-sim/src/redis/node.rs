//! A plain server, or one primary of a Cluster.

use super::{
    Reply,
    keyspace::Keyspace,
    resp::number,
    scripting::{self, Sha},
};

pub(crate) const HOST: &str = "redis.invalid";
/// Each shard listens one port higher than the last.
pub(crate) const FIRST_PORT: usize = 7_000;
const SLOTS: usize = 16_384;

#[derive(Debug)]
pub(crate) struct Node {
    shard: usize,
    /// With only one, it is no Cluster.
    shards: usize,
    keys: Keyspace,
    /// What a restart finds on disk.
    snapshot: Keyspace,
    scripts: Vec<Sha>,
}

impl Node {
    pub(crate) fn new(shard: usize, shards: usize) -> Self {
        let (keys, snapshot) = Default::default();
        Self { shard, shards, keys, snapshot, scripts: Vec::new() }
    }

    pub(crate) fn save(&mut self) {
        self.snapshot = self.keys.clone();
    }

    pub(crate) fn restart(&mut self) {
        self.keys = self.snapshot.clone();
        self.scripts.clear();
    }

    /// `now` is in Unix microseconds. A command takes one at least, as it does on a real server.
    pub(crate) fn run(&mut self, command: &[Vec<u8>], now: u64) -> Reply {
        self.keys.now = now.max(self.keys.now + 1);
        let reply = match (&*command[0].to_ascii_uppercase(), &command[1..]) {
            (b"PING", []) => Ok(Reply::Status("PONG".to_owned())),
            (b"INFO", [_]) => Ok(Reply::Bulk(b"redis_version:7.0.0\r\n".to_vec())),
            (b"CLUSTER", [what]) if what.eq_ignore_ascii_case(b"SLOTS") => Ok(self.slots()),
            (b"EVAL", [source, rest @ ..]) => {
                self.load(source).and_then(|sha| self.evaluate(&sha, rest))
            }
            (b"EVALSHA", [sha, rest @ ..]) => {
                self.find(sha).and_then(|sha| self.evaluate(&sha, rest))
            }
            (b"SCRIPT", [what, source]) if what.eq_ignore_ascii_case(b"LOAD") => {
                self.load(source).map(|sha| Reply::Bulk(sha.into()))
            }
            (name, _) => Err(Reply::Error(format!("ERR unknown command {}", name.escape_ascii()))),
        };
        reply.unwrap_or_else(|error| error)
    }

    fn load(&mut self, source: &[u8]) -> Result<Sha, Reply> {
        let sha = scripting::compile(source)?;
        if !self.scripts.contains(&sha) {
            self.scripts.push(sha);
        }
        Ok(sha)
    }

    fn find(&self, sha: &[u8]) -> Result<Sha, Reply> {
        let known = self.scripts.iter().find(|known| known[..] == *sha);
        known.copied().ok_or_else(|| Reply::error("NOSCRIPT No matching script. Please use EVAL."))
    }

    fn evaluate(&mut self, sha: &Sha, words: &[Vec<u8>]) -> Result<Reply, Reply> {
        let parts =
            words.split_first().and_then(|(keys, rest)| rest.split_at_checked(number(keys)?));
        let parts = parts.ok_or_else(|| Reply::error("ERR bad number of keys"))?;
        let slot = self.own_slot(parts.0)?;
        Ok(scripting::run(sha, &mut self.keys, slot, parts))
    }

    fn own_slot(&self, keys: &[Vec<u8>]) -> Result<Option<u16>, Reply> {
        let Some(first) = keys.first().filter(|_| self.shards > 1) else { return Ok(None) };
        let first = slot(first);
        if keys[1..].iter().any(|key| slot(key) != first) {
            return Err(Reply::error("CROSSSLOT Keys in request don't hash to the same slot"));
        }
        match usize::from(first) / self.slots_each() {
            owner if owner == self.shard => Ok(Some(first)),
            owner => Err(Reply::Error(format!("MOVED {first} {HOST}:{}", FIRST_PORT + owner))),
        }
    }

    fn slots_each(&self) -> usize {
        SLOTS.div_ceil(self.shards)
    }

    fn slots(&self) -> Reply {
        if self.shards == 1 {
            return Reply::error("ERR This instance has cluster support disabled");
        }
        let integer = |number: usize| Reply::Integer(number as i64);
        let range = |shard: usize| {
            let first = shard * self.slots_each();
            let last = (first + self.slots_each()).min(SLOTS) - 1;
            let primary = vec![Reply::text(HOST), integer(FIRST_PORT + shard), Reply::text(shard)];
            Reply::Array(vec![integer(first), integer(last), Reply::Array(primary)])
        };
        Reply::Array((0..self.shards).map(range).collect())
    }
}

pub(super) fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS as u16
}
