//! Ports that stay free while their server is down.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
};

/// A Cluster node also listens this far above its port.
const BUS_OFFSET: u16 = 10_000;

/// A reserved TCP port on loopback.
///
/// It is below the ephemeral range, so no outgoing connection takes it, and its
/// UDP twin is held as a lock against other tests, in other processes too.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: UdpSocket,
}

impl Port {
    /// Finds one.
    pub fn reserve() -> Self {
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let reserve = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            (is_free(number) && is_free(number + BUS_OFFSET))
                .then_some(Self { number, _lock: lock })
        };
        // Above the slots' numbers, which a proxy that rewrites ports could not tell from one.
        (0..1_000).find_map(|_| reserve(fastrand::u16(16_384..22_700))).expect("a free port")
    }

    /// Listens on it. A process that is being forked may hold the socket that found it free.
    pub(crate) fn listen(&self) -> TcpListener {
        let pause = |_: &_| std::thread::sleep(std::time::Duration::from_millis(10));
        let bind = |_| TcpListener::bind(self.address()).inspect_err(pause).ok();
        (0..500).find_map(bind).expect("the reserved port")
    }

    /// The port number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1` and the port.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
