//! Running scripts. A thread keeps one Lua state, and what it has compiled, for all its seeds.

use std::{cell::RefCell, collections::HashMap, mem, rc::Rc};

use mlua::{Function, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, Value};

use super::{Reply, commands, keyspace::Keyspace, node::slot, packing};

/// A script's SHA-1, in hexadecimal.
pub(super) type Sha = [u8; 40];

thread_local! {
    static ENGINE: RefCell<Engine> = RefCell::new(Engine::new().expect("the prelude is sound"));
}

/// What the running script works on.
#[derive(Default)]
struct Context {
    keys: Keyspace,
    /// In a Cluster, the only slot that it may touch.
    slot: Option<u16>,
}

struct Engine {
    lua: Lua,
    runner: Function,
    context: Rc<RefCell<Context>>,
    compiled: HashMap<Sha, Function>,
    /// Comparing a source takes far less time than hashing it.
    sources: Vec<(Vec<u8>, Sha)>,
}

pub(super) fn compile(source: &[u8]) -> Result<Sha, Reply> {
    let compiled = ENGINE.with_borrow_mut(|engine| engine.compile(source));
    compiled.map_err(|error| Reply::Error(format!("ERR Error compiling script: {error}")))
}

/// Runs a script that this thread has compiled.
pub(super) fn run(
    sha: &Sha,
    keys: &mut Keyspace,
    slot: Option<u16>,
    (names, arguments): (&[Vec<u8>], &[Vec<u8>]),
) -> Reply {
    ENGINE.with_borrow(|engine| {
        engine.context.replace(Context { keys: mem::take(keys), slot });
        let reply = engine.run(sha, names, arguments);
        *keys = engine.context.take().keys;
        reply.unwrap_or_else(|error| Reply::Error(format!("ERR {error}")))
    })
}

impl Engine {
    fn new() -> mlua::Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        let context = Rc::<RefCell<Context>>::default();
        let shared = context.clone();
        let try_command =
            move |lua: &Lua, words: MultiValue| to_lua(lua, shared.borrow_mut().call(lua, words)?);
        let redis = lua.create_table()?;
        redis.set("pcall", lua.create_function(try_command)?)?;
        lua.globals().set("redis", redis)?;
        lua.globals().set("struct", packing::library(&lua)?)?;
        let runner = lua.load(include_str!("prelude.lua")).set_name("@prelude").eval()?;
        Ok(Self { lua, runner, context, compiled: HashMap::new(), sources: Vec::new() })
    }

    fn compile(&mut self, source: &[u8]) -> mlua::Result<Sha> {
        if let Some((_, sha)) = self.sources.iter().find(|(known, _)| known == source) {
            return Ok(*sha);
        }
        let digest = sha1_smol::Sha1::from(source).digest().to_string();
        let sha = Sha::try_from(digest.as_bytes()).expect("a SHA-1 has 40 digits");
        self.compiled.insert(sha, self.lua.load(source).set_name("@user_script").into_function()?);
        self.sources.push((source.to_vec(), sha));
        Ok(sha)
    }

    fn run(&self, sha: &Sha, names: &[Vec<u8>], arguments: &[Vec<u8>]) -> mlua::Result<Reply> {
        let list =
            |words: &[Vec<u8>]| self.lua.create_sequence_from(words.iter().map(LuaString::wrap));
        from_lua(self.runner.call((&self.compiled[sha], list(names)?, list(arguments)?))?)
    }
}

impl Context {
    fn call(&mut self, lua: &Lua, values: MultiValue) -> mlua::Result<Reply> {
        let mut strings = Vec::with_capacity(values.len());
        for value in values {
            let string = match value {
                Value::String(string) => string,
                Value::Integer(number) => lua.create_string(number.to_string())?,
                Value::Number(number) => lua.create_string(number.to_string())?,
                _ => return Ok(Reply::error("ERR command arguments must be strings or integers")),
            };
            strings.push(string.as_bytes());
        }
        let words: Vec<&[u8]> = strings.iter().map(|string| &**string).collect();
        let Some((name, args)) = words.split_first() else {
            return Ok(Reply::error("ERR Please specify at least one argument"));
        };
        let name = name.to_ascii_uppercase();
        let is_elsewhere = |key: &&[u8]| self.slot.is_some_and(|own| own != slot(key));
        if commands::keys_of(&name, args).iter().any(is_elsewhere) {
            return Ok(Reply::error("ERR Script attempted to access a key of another slot"));
        }
        Ok(commands::run(&mut self.keys, &name, args))
    }
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Integer(number) => Value::Number(number as f64),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Reply::Error(text) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items {
                table.raw_push(to_lua(lua, item)?)?;
            }
            Value::Table(table)
        }
    })
}

fn from_lua(value: Value) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Boolean(true) => Reply::Integer(1),
        Value::Integer(number) => Reply::Integer(number),
        Value::Number(number) => Reply::Integer(number as i64),
        Value::String(string) => Reply::Bulk(string.as_bytes().to_vec()),
        Value::Table(table) => from_table(&table)?,
        _ => Reply::Nil,
    })
}

fn from_table(table: &Table) -> mlua::Result<Reply> {
    if let Value::String(text) = table.raw_get("err")? {
        return Ok(Reply::Error(text.to_string_lossy()));
    }
    if let Value::String(text) = table.raw_get("ok")? {
        return Ok(Reply::Status(text.to_string_lossy()));
    }
    let items = table.sequence_values().map(|item| from_lua(item?));
    items.collect::<mlua::Result<_>>().map(Reply::Array)
}
