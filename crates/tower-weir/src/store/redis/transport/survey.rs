//! Asking one server what it is, and how the deployment is laid out.
//!
//! A proxy in front of several servers looks much like one server, and taking it for
//! one would put a client's bucket on each of them. So a server counts as plain only if
//! it says in Redis's words that it is in no Cluster, and also runs a script that has no
//! key. A proxy may pass the first question on, but has nowhere to send the second.

use redis::Value;

use super::{
    Sharing,
    address::Address,
    connection::Connection,
    connector::Connector,
    refusal::classify,
    topology::{Layout, Topology},
};
use crate::{StoreError, error::Fault};

/// Gives 1 from Redis 6.0 on, and nil before.
const IS_RECENT: &str = "return redis.setresp ~= nil";
const OLDEST_MAJOR: u32 = 6;

/// Asks the server at `address`, over `connection` if one is open.
pub(super) async fn ask(
    connector: &Connector,
    address: &Address,
    connection: Option<Connection>,
    was_cluster: bool,
) -> Result<(Topology, Connection), StoreError> {
    let mut connection = match (connection, &connector.sentinel_master) {
        (Some(connection), _) => connection,
        (None, Some(_)) => connector.connect_sentinel(address).await?,
        (None, None) => connector.connect(address).await?,
    };
    let topology = if let Some(name) = &connector.sentinel_master {
        let mut question = redis::cmd("SENTINEL");
        question.arg("get-master-addr-by-name").arg(name);
        from_sentinel(connection.query(&question, connector.timeout).await?, name, address)?
    } else if was_cluster {
        let slots = connection.query(redis::cmd("CLUSTER").arg("SLOTS"), connector.timeout).await?;
        match slots {
            // A known Cluster is not given up for just any error.
            Value::ServerError(error) if !is_no_cluster(&error) => return Err(classify(&error)),
            Value::Array(ranges) => Topology::of_cluster(&ranges, address)?,
            _ => ask_stranger(connector, address, &mut connection).await?,
        }
    } else {
        ask_stranger(connector, address, &mut connection).await?
    };
    Ok((topology, connection))
}

fn from_sentinel(answer: Value, name: &str, from: &Address) -> Result<Topology, StoreError> {
    if let Value::ServerError(error) = &answer {
        let error = classify(error);
        let cause = match error.fault {
            Fault::Auth => format!(
                "{error} The Sentinel wants a password of its own: set sentinel_credentials, or \
                 the gateway's WEIR_SENTINEL_PASSWORD"
            ),
            _ if error.to_string().contains("unknown command") => {
                format!("{from} is not a Sentinel, but sentinel_master is set")
            }
            _ => return Err(error),
        };
        return Err(StoreError::new(error.fault, cause));
    }
    let primary = redis::from_redis_value::<(String, u16)>(answer).ok();
    let primary = primary.and_then(|(host, port)| Address::announced(&host, port, from));
    let unknown = || format!("the Sentinel at {from} knows no master {name:?}");
    let primary = primary.ok_or_else(|| StoreError::new(Fault::Other, unknown()))?;
    Ok(Layout::Single(primary, Sharing::All).into())
}

fn is_no_cluster(error: &redis::ServerError) -> bool {
    error.details().is_some_and(|text| text.contains("cluster support disabled"))
}

/// Asks a server that is not known to be in a Cluster.
async fn ask_stranger(
    connector: &Connector,
    address: &Address,
    connection: &mut Connection,
) -> Result<Topology, StoreError> {
    let single =
        |sharing| Topology::from(Layout::Single(connector.target.first().clone(), sharing));
    let (mut ask_slots, mut ask_recent) = (redis::cmd("CLUSTER"), redis::cmd("EVAL"));
    let questions = [&*ask_slots.arg("SLOTS"), &*ask_recent.arg(IS_RECENT).arg(0)];
    let [slots, is_recent] = connection.query_all(questions, connector.timeout).await;
    let is_recent = matches!(is_recent, Ok(Value::Int(1)));
    let mut topology = match slots {
        Ok(Value::Array(ranges)) => Topology::of_cluster(&ranges, address)?,
        Ok(Value::ServerError(error)) => match classify(&error) {
            _ if is_recent && is_no_cluster(&error) => single(Sharing::All),
            error if matches!(error.fault, Fault::Other | Fault::NoPerm) => single(Sharing::Tag),
            error => return Err(error),
        },
        Ok(_) => single(Sharing::Tag),
        // twemproxy hangs up on a command that it does not know.
        Err(error) if error.fault == Fault::Connection => {
            *connection = answering_again(connector, address).await?;
            return Ok(Topology { is_guess: true, ..single(Sharing::Tag) });
        }
        Err(error) => return Err(error),
    };
    if !is_recent && let Some(info) = server_info(connector, connection).await {
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
        if field("redis_mode:").or(field("server_mode:")) == Some("sentinel") {
            let cause =
                format!("{address} is a Sentinel; set sentinel_master to its primary's name");
            return Err(StoreError::new(Fault::Other, cause));
        }
        let too_old = field("redis_version:").and_then(too_old);
        topology.caveat = too_old.map(Into::into).or(topology.caveat);
    }
    Ok(topology)
}

/// A new connection to a server that hung up, if it answers anything at all.
async fn answering_again(
    connector: &Connector,
    address: &Address,
) -> Result<Connection, StoreError> {
    let mut connection = connector.connect(address).await?;
    match connection.query(&redis::cmd("PING"), connector.timeout).await {
        Ok(Value::ServerError(error)) if classify(&error).fault == Fault::Connection => {
            Err(classify(&error))
        }
        Ok(_) => Ok(connection),
        Err(error) => Err(connector.hung_up(error)),
    }
}

async fn server_info(connector: &Connector, connection: &mut Connection) -> Option<String> {
    let info = connection.query(redis::cmd("INFO").arg("server"), connector.timeout).await;
    redis::from_redis_value(info.ok()?).ok()
}

/// It is no reason to refuse, since compatible servers claim all sorts of versions.
fn too_old(version: &str) -> Option<String> {
    let numbers = version.split('.').take(3).map(|number| number.parse().ok());
    let [major, minor, patch]: [u32; 3] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    (major < OLDEST_MAJOR).then(|| {
        format!(
            "the server is Redis {major}.{minor}.{patch}, and {OLDEST_MAJOR}.0 or later is needed"
        )
    })
}
