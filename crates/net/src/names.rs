//! The names in a certificate, written as RabbitMQ writes them, since users are named after them.

use std::net::IpAddr;

use leveret_config::{LoginFrom, SanType};
use x509_parser::asn1_rs::{Any, BmpString, FromDer, Tag, UniversalString};
use x509_parser::prelude::{AttributeTypeAndValue, GeneralName, X509Certificate, X509Name};

/// Any other attribute goes by its number.
const ATTRIBUTES: [(&str, &str); 16] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

pub(crate) fn login(certificate: &X509Certificate<'_>, from: LoginFrom) -> Option<String> {
    let subject = certificate.subject();
    let name = match from {
        LoginFrom::DistinguishedName => distinguished(subject),
        LoginFrom::CommonName => {
            let names = subject.iter_common_name().map(|name| text(name.attr_value()));
            names.collect::<Option<Vec<_>>>()?.join(",")
        }
        LoginFrom::AlternativeName(wanted, index) => {
            let names = &certificate.subject_alternative_name().ok()??.value.general_names;
            let typed = names.iter().filter_map(alternative);
            typed.filter(|(kind, _)| *kind == wanted).nth(index)?.1?
        }
    };
    (!name.is_empty()).then_some(name)
}

/// By RFC 4514: the last part first.
pub(crate) fn distinguished(name: &X509Name<'_>) -> String {
    let part = |attributes: Vec<String>| attributes.join("+");
    let mut parts: Vec<_> =
        name.iter().map(|set| part(set.iter().map(attribute).collect())).collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let number = attribute.attr_type().to_id_string();
    let known = ATTRIBUTES.iter().find(|(known, _)| *known == number);
    let mut written = format!("{}=", known.map_or(&*number, |(_, name)| name));
    let value = attribute.attr_value();
    let bytes = text(value).map_or_else(|| value.data.to_vec(), String::into_bytes);
    for (at, &byte) in bytes.iter().enumerate() {
        let is_special = b"\"+,;<>\\".contains(&byte)
            || at == 0 && b" #".contains(&byte)
            || at == bytes.len() - 1 && byte == b' ';
        match byte {
            ..b' ' | b'~'.. => written += &format!("\\{byte:02X}"),
            _ if is_special => written.extend(['\\', byte.into()]),
            _ => written.push(byte.into()),
        }
    }
    written
}

fn text(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::BmpString => BmpString::try_from(value.clone()).ok().map(|text| text.string()),
        Tag::UniversalString => UniversalString::try_from(value).ok().map(|text| text.string()),
        Tag::TeletexString => Some(value.data.iter().copied().map(char::from).collect()),
        _ => str::from_utf8(value.data).ok().map(String::from),
    }
}

/// An unreadable name keeps its place, so that an index never picks its neighbour.
fn alternative(name: &GeneralName<'_>) -> Option<(SanType, Option<String>)> {
    Some(match *name {
        GeneralName::DNSName(name) => (SanType::Dns, Some(name.into())),
        GeneralName::RFC822Name(name) => (SanType::Email, Some(name.into())),
        GeneralName::URI(name) => (SanType::Uri, Some(name.into())),
        GeneralName::IPAddress(bytes) => {
            let version_4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = version_4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            (SanType::Ip, address.ok().map(|address| address.to_string()))
        }
        GeneralName::OtherName(_, tagged) => {
            let inner = Any::from_der(tagged).and_then(|(_, outer)| Any::from_der(outer.data));
            (SanType::OtherName, inner.ok().and_then(|(_, value)| text(&value)))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType as San};

    use super::*;

    #[test]
    fn each_part_of_a_certificate_can_name_the_user() {
        let mut params =
            CertificateParams::new(["a.test".into(), "::1".into(), "b.test".into()]).unwrap();
        params.subject_alt_names.extend([
            San::URI("spiffe://a/b".try_into().unwrap()),
            San::OtherName((vec![1, 3, 6, 1, 4, 1, 311, 20, 2, 3], "ann@corp".into())),
        ]);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 9]), "#1 ");
        params.distinguished_name.push(DnType::OrganizationName, "A, B+C");
        params.distinguished_name.push(DnType::CommonName, "zoë\n");
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let certificate = crate::certificates::parse(certificate.der()).unwrap();
        let alternative = LoginFrom::AlternativeName;
        for (from, expected) in [
            (LoginFrom::DistinguishedName, Some(r"CN=zo\C3\AB\0A,O=A\, B\+C,2.5.4.9=\#1\ ")),
            (LoginFrom::CommonName, Some("zoë\n")),
            (alternative(SanType::Dns, 1), Some("b.test")),
            (alternative(SanType::Dns, 2), None),
            (alternative(SanType::Ip, 0), Some("::1")),
            (alternative(SanType::Uri, 0), Some("spiffe://a/b")),
            (alternative(SanType::OtherName, 0), Some("ann@corp")),
            (alternative(SanType::Email, 0), None),
        ] {
            assert_eq!(login(&certificate, from).as_deref(), expected, "{from:?}");
        }
    }
}
