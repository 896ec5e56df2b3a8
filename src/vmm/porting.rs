//! SEVeriFast's settings that have no meaning here, and what replaces each.

/// What to add to the refusal of an unknown `field`.
pub fn advice_on_field(field: &str) -> &'static str {
    match field {
        "hugepages" => {
            ". In place of `hugepages`, give a plain VM `\"huge_pages\": \"Transparent\"`, \
             and a confidential VM nothing"
        }
        "session_path" | "dh_cert" => {
            ". SEV-SNP has no launch session: remove `session_path` and `dh_cert`, \
             and give the guest its secrets with `hushfire broker`"
        }
        _ => "",
    }
}
