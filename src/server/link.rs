//! The connection string by which our subscription reaches the publisher, or pg_dump or psql a server.

use super::subscription::quote_conninfo_value;
use crate::connect::Settings;
use crate::plan::Plan;

/// The keywords that a subscription can need, each with the first version of 14 or newer whose
/// libpq knows it. Others concern only this process, as `sslkeylogfile` does. Under our
/// `application_name`, its walsender could be taken for our reader as a synchronous standby.
const NEEDED_KEYWORDS: [(&str, u32); 27] = [
    ("host", 14),
    ("hostaddr", 14),
    ("port", 14),
    ("dbname", 14),
    ("user", 14),
    ("password", 14),
    ("options", 14),
    ("target_session_attrs", 14),
    ("connect_timeout", 14),
    ("keepalives", 14),
    ("keepalives_count", 14),
    ("keepalives_idle", 14),
    ("keepalives_interval", 14),
    ("tcp_user_timeout", 14),
    ("channel_binding", 14),
    ("gssencmode", 14),
    ("requirepeer", 14),
    ("sslmode", 14),
    ("sslrootcert", 14),
    ("sslcert", 14),
    ("sslkey", 14),
    ("sslsni", 14),
    ("ssl_min_protocol_version", 14),
    ("ssl_max_protocol_version", 14),
    ("require_auth", 16),
    ("sslcertmode", 16),
    ("sslnegotiation", 17),
];
/// An older libpq takes `sslrootcert=system` for the name of a file.
const KNOWS_SYSTEM_ROOTS: u32 = 16;

/// The type has no `Debug`, because it may hold a password.
pub struct Link {
    pairs: Vec<(&'static str, String)>,
    /// The user gave these keywords, and the subscriber is too old for them.
    pub left_out: Vec<&'static str>,
}

impl Link {
    /// Takes our own settings for a server, as far as a libpq of version `major` knows them.
    pub fn for_libpq(settings: &Settings, major: u32) -> Link {
        let mut link = Link {
            pairs: Vec::new(),
            left_out: Vec::new(),
        };
        for (given, value) in settings.libpq_pairs() {
            let Some(&(keyword, mut since)) = NEEDED_KEYWORDS.iter().find(|(key, _)| *key == given)
            else {
                continue;
            };
            if keyword == "sslrootcert" && value == "system" {
                since = KNOWS_SYSTEM_ROOTS;
            }
            if major >= since {
                link.pairs.push((keyword, value));
            } else {
                link.left_out.push(keyword);
            }
        }
        link
    }

    /// Takes our own settings for the publisher, at the address where the subscriber finds it.
    pub fn new(
        publisher: &Settings,
        publisher_major: u32,
        subscriber_major: u32,
        plan: &Plan,
    ) -> Link {
        let mut link = Link::for_libpq(publisher, subscriber_major);
        if let Some(subscriber) = &plan.subscriber
            && let Some(address) = &subscriber.publisher_address
        {
            link.pairs.retain(|(key, _)| *key != "hostaddr");
            link.set("host", address.host.clone());
            // Of a list of ports, the first is that of the host that we have reached.
            let ours = link
                .get("port")
                .and_then(|ports| ports.split(',').next()?.parse().ok());
            if let Some(port) = address.port.or(ours) {
                link.set("port", port.to_string());
            }
        }
        if let Some(size) = plan.stream.decoding_work_mem {
            link.add_option(&format!("logical_decoding_work_mem={}", size.0 >> 10));
        }
        if publisher_major >= 17 {
            link.add_option("transaction_timeout=0");
        }
        link
    }

    pub fn has_password(&self) -> bool {
        self.get("password").is_some()
    }

    /// Takes the password out, so that the rest can be a program's argument.
    pub fn take_password(&mut self) -> Option<String> {
        let place = self.pairs.iter().position(|(key, _)| *key == "password")?;
        Some(self.pairs.remove(place).1)
    }

    pub fn conninfo(&self) -> String {
        let mut conninfo = String::new();
        for (key, value) in &self.pairs {
            conninfo += &format!("{key}={} ", quote_conninfo_value(value));
        }
        conninfo
    }

    fn get(&self, keyword: &str) -> Option<&str> {
        let (_, value) = self.pairs.iter().find(|(key, _)| *key == keyword)?;
        Some(value)
    }

    fn set(&mut self, keyword: &'static str, value: String) {
        self.pairs.retain(|(key, _)| *key != keyword);
        self.pairs.push((keyword, value));
    }

    fn add_option(&mut self, setting: &str) {
        let given = self.get("options").unwrap_or_default();
        self.set("options", format!("{given} -c {setting}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscriber_gets_only_what_it_knows_and_needs() {
        let settings = Settings::exactly(
            "host=h user=u sslrootcert=system sslnegotiation=direct require_auth=md5 \
             sslkeylogfile=/keys client_encoding=LATIN1 max_protocol_version=3.2",
        )
        .unwrap();
        let link =
            |publisher, subscriber| Link::new(&settings, publisher, subscriber, &Plan::default());
        assert_eq!(
            link(16, 15).conninfo(),
            "host='h' port='5432' dbname='u' sslmode='verify-full' user='u' "
        );
        assert_eq!(
            link(16, 15).left_out,
            ["require_auth", "sslnegotiation", "sslrootcert"]
        );
        assert_eq!(
            link(17, 17).conninfo(),
            "host='h' port='5432' dbname='u' require_auth='md5' sslmode='verify-full' \
             sslnegotiation='direct' sslrootcert='system' user='u' \
             options=' -c transaction_timeout=0' "
        );
    }
}
