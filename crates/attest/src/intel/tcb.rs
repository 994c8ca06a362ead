//! Intel's verdict on a platform's security versions: TCB info of version 3 and enclave identity of
//! version 2, matched as Intel's quote verification library matches them.

use std::collections::BTreeSet;

use cloister_policy::{Hex, IntelTrust};
use serde::Deserialize;

use super::{
    pck::Pck,
    quote::{Body, Domain, Enclave, Quote},
};
use crate::{Malformed, Timestamp, appraisal::Verifier};

const UP_TO_DATE: &str = "UpToDate";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TcbInfo {
    id: String,
    version: u32,
    issue_date: Timestamp,
    next_update: Timestamp,
    fmspc: Hex,
    pce_id: Hex,
    tcb_type: u32,
    tcb_evaluation_data_number: u32,
    tdx_module: Option<Module>,
    #[serde(default)]
    tdx_module_identities: Vec<Module>,
    tcb_levels: Vec<Level<PlatformTcb>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QeIdentity {
    id: String,
    version: u32,
    issue_date: Timestamp,
    next_update: Timestamp,
    tcb_evaluation_data_number: u32,
    miscselect: Hex,
    miscselect_mask: Hex,
    attributes: Hex,
    attributes_mask: Hex,
    mrsigner: Hex,
    isvprodid: u16,
    tcb_levels: Vec<Level<EnclaveTcb>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Module {
    #[serde(default)]
    id: String,
    mrsigner: Hex,
    attributes: Hex,
    attributes_mask: Hex,
    #[serde(default)]
    tcb_levels: Vec<Level<EnclaveTcb>>,
}

#[derive(Deserialize)]
struct Level<Tcb> {
    tcb: Tcb,
    #[serde(rename = "tcbStatus")]
    status: String,
    #[serde(rename = "advisoryIDs", default)]
    advisories: Vec<String>,
}

#[derive(Deserialize)]
struct PlatformTcb {
    sgxtcbcomponents: [Component; 16],
    pcesvn: u16,
    tdxtcbcomponents: Option<[Component; 16]>,
}

#[derive(Deserialize)]
struct Component {
    svn: u8,
}

#[derive(Deserialize)]
struct EnclaveTcb {
    isvsvn: u16,
}

struct Judge<'v, 'a> {
    v: &'v mut Verifier<'a>,
    trust: Option<&'v IntelTrust>,
    advisories: BTreeSet<String>,
    /// Whether any part is less than up to date.
    behind: bool,
}

pub(super) fn check(
    v: &mut Verifier<'_>,
    quote: &Quote<'_>,
    pck: &Pck,
    info: &TcbInfo,
    qe: &QeIdentity,
    trust: Option<&IntelTrust>,
) -> Result<(), Malformed> {
    if (info.version, info.tcb_type, qe.version) != (3, 0, 2) {
        return Err(Malformed("the collateral is not from version 4 of Intel's service"));
    }
    let (domain, tee, enclave) = match &quote.body {
        Body::Sgx(_) => (None, "SGX", "QE"),
        Body::Tdx(domain) => (Some(domain), "TDX", "TD_QE"),
    };
    v.current("TCB info validity", info.issue_date, info.next_update);
    v.current("QE identity validity", qe.issue_date, qe.next_update);
    v.equal(
        "TCB info subject",
        format!("{tee} FMSPC {} PCE {}", pck.fmspc, pck.pce_id),
        format!("{} FMSPC {} PCE {}", info.id, info.fmspc, info.pce_id),
    );
    check_quoting_enclave(v, &quote.qe_report, qe, enclave);
    v.detail("tcb_evaluation_data_number", info.tcb_evaluation_data_number);

    let mut judge = Judge { v, trust, advisories: BTreeSet::new(), behind: false };
    judge.status("TCB status", "platform_tcb_status", info.level(pck, domain));
    judge.status("QE status", "qe_tcb_status", level_of(&qe.tcb_levels, quote.qe_report.svn()));
    if let Some(domain) = domain {
        judge.module(domain, info, "tdx_module_tcb_status");
    }
    if let Some(domain @ Domain { tee_tcb_svn_2: Some(tee_tcb_svn), .. }) =
        domain.filter(|it| it.tee_tcb_svn_2 != Some(it.tee_tcb_svn))
    {
        let current = Domain { tee_tcb_svn, ..*domain };
        judge.status("current TCB status", "current_tcb_status", info.level(pck, Some(&current)));
        judge.module(&current, info, "current_tdx_module_tcb_status");
    }
    judge.finish();

    if let Some(least) =
        trust.map(|trust| &trust.min_tcb).filter(|least| **least != Default::default())
    {
        let evaluation = info.tcb_evaluation_data_number.min(qe.tcb_evaluation_data_number);
        let enough = evaluation >= least.evaluation
            && pck.pce_svn >= least.pce_svn
            && pck.cpu_svn.iter().zip(least.cpu_svn).all(|(actual, least)| *actual >= least);
        let describe = |evaluation: u32, cpu: [u8; 16], pce: u16| {
            format!("evaluation {evaluation}, CPU {cpu:?}, PCE {pce}")
        };
        let expected = describe(least.evaluation, least.cpu_svn, least.pce_svn);
        v.check(
            "minimum TCB",
            enough,
            format_args!("at least {expected}"),
            describe(evaluation, pck.cpu_svn, pck.pce_svn),
        );
    }
    Ok(())
}

impl TcbInfo {
    /// The highest level that the platform reaches in every component.
    fn level(&self, pck: &Pck, domain: Option<&Domain<'_>>) -> Option<&Level<PlatformTcb>> {
        let svns =
            |components: &[Component; 16]| components.each_ref().map(|component| component.svn);
        let reaches = |actual: &[u8], least: &[u8]| {
            actual.iter().zip(least).all(|(actual, least)| actual >= least)
        };
        let reached = self.tcb_levels.iter().filter(|Level { tcb, .. }| {
            let tdx_reached = domain.is_none_or(|Domain { tee_tcb_svn: actual, .. }| {
                // From major version 1 on, the first two are the module's, which has levels of its own.
                let skipped = if actual[1] > 0 { 2 } else { 0 };
                tcb.tdxtcbcomponents
                    .as_ref()
                    .is_some_and(|least| reaches(&actual[skipped..], &svns(least)[skipped..]))
            });
            reaches(&pck.cpu_svn, &svns(&tcb.sgxtcbcomponents))
                && pck.pce_svn >= tcb.pcesvn
                && tdx_reached
        });
        reached.max_by_key(|Level { tcb, .. }| {
            (svns(&tcb.sgxtcbcomponents), tcb.pcesvn, tcb.tdxtcbcomponents.as_ref().map(svns))
        })
    }
}

impl Judge<'_, '_> {
    fn status<Tcb>(
        &mut self,
        name: &'static str,
        detail: &'static str,
        level: Option<&Level<Tcb>>,
    ) {
        let status = level.map_or("NoMatchingLevel", |level| &level.status);
        let named = self
            .trust
            .into_iter()
            .flat_map(|trust| &trust.insecure_tcb_statuses)
            .map(|status| format!("{status:?}"));
        let accepted: Vec<_> = [UP_TO_DATE.to_owned()].into_iter().chain(named).collect();
        self.v.check(
            name,
            accepted.iter().any(|accepted| accepted == status),
            accepted.join(" or "),
            status,
        );
        self.v.detail(detail, status);
        self.advisories.extend(level.into_iter().flat_map(|level| level.advisories.clone()));
        self.behind |= status != UP_TO_DATE;
    }

    fn module(&mut self, domain: &Domain<'_>, info: &TcbInfo, detail: &'static str) {
        let [svn, major, ..] = *domain.tee_tcb_svn;
        let id = format!("TDX_{major:02X}");
        let module = match major {
            0 => info.tdx_module.as_ref(),
            _ => {
                info.tdx_module_identities.iter().find(|module| module.id.eq_ignore_ascii_case(&id))
            }
        };
        let describe = |signer: &[u8], attributes: Hex| {
            format!("signer {}, attributes {attributes}", Hex::from(signer))
        };
        let Some(module) = module else {
            return self.v.check("TDX module", false, "one that Intel lists", id);
        };
        let actual =
            describe(domain.seam_signer, masked(domain.seam_attributes, &module.attributes_mask));
        self.v.equal("TDX module", describe(&module.mrsigner, module.attributes.clone()), actual);
        if major > 0 {
            self.status("TDX module status", detail, level_of(&module.tcb_levels, svn.into()));
        }
    }

    /// Accepting a status must not accept whatever Intel files under it later.
    fn finish(self) {
        self.v.detail("advisory_ids", &self.advisories);
        if self.behind {
            let accepted =
                self.trust.map(|trust| trust.insecure_advisories.clone()).unwrap_or_default();
            self.v.check(
                "advisories",
                self.advisories.is_subset(&accepted),
                format_args!("among {accepted:?}"),
                format_args!("{:?}", self.advisories),
            );
        }
    }
}

fn check_quoting_enclave(
    v: &mut Verifier<'_>,
    report: &Enclave<'_>,
    identity: &QeIdentity,
    id: &str,
) {
    let describe = |id: &str, signer: &[u8], product: u16, misc: &Hex, attributes: &Hex| {
        format!(
            "{id}, signer {}, product {product}, misc {misc}, attributes {attributes}",
            Hex::from(signer)
        )
    };
    let (misc, attributes) = (
        masked(report.misc_select(), &identity.miscselect_mask),
        masked(report.attributes(), &identity.attributes_mask),
    );
    v.equal(
        "quoting enclave",
        describe(
            &identity.id,
            &identity.mrsigner,
            identity.isvprodid,
            &identity.miscselect,
            &identity.attributes,
        ),
        describe(id, report.mrsigner(), report.product(), &misc, &attributes),
    );
}

fn level_of(levels: &[Level<EnclaveTcb>], svn: u16) -> Option<&Level<EnclaveTcb>> {
    levels.iter().filter(|level| level.tcb.isvsvn <= svn).max_by_key(|level| level.tcb.isvsvn)
}

fn masked(value: &[u8], mask: &[u8]) -> Hex {
    Hex(value.iter().zip(mask).map(|(value, mask)| value & mask).collect())
}
