//! `cloister verify evidence`.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

use cloister_attest::{Appraisal, Claims, Evidence, Finding, Malformed, Timestamp, read_anchors};
use cloister_policy::{Anchor, Hex, Platform};
use serde_json::json;

use crate::{
    args::{Common, DEFAULT_POLICY},
    failure::{Code, Failure},
    files, output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// sgx, tdx, snp, cca, nitro or tpm
    platform: Platform,
    /// The quote, report, document or token, as the platform gave it
    file: PathBuf,
    /// Judge it as of this time, such as 2027-01-31T12:00:00Z [default: now]
    #[arg(long)]
    time: Option<Timestamp>,
    /// Intel's collateral as JSON, a CRL, or Azure's HCL report (repeatable)
    #[arg(long, value_name = "FILE")]
    collateral: Vec<PathBuf>,
    /// Certificates in PEM or DER, which are not trusted by themselves (repeatable)
    #[arg(long, value_name = "FILE")]
    cert: Vec<PathBuf>,
    /// A certificate or public key to trust, in place of the policy's and the built-in ones (repeatable)
    #[arg(long, value_name = "FILE")]
    root: Vec<PathBuf>,
    /// A TPM's signature, as a TPMT_SIGNATURE
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    /// A TPM's PCRs, as JSON: {"sha256": {"0": "…"}}
    #[arg(long, value_name = "FILE")]
    pcrs: Option<PathBuf>,
    /// A TCG event log to replay
    #[arg(long, value_name = "FILE")]
    event_log: Option<PathBuf>,
    /// Apply the defaults although there is a policy here
    #[arg(long)]
    no_policy: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<(), Failure> {
    let has_policy =
        !args.no_policy && (common.policy.exists() || common.policy != Path::new(DEFAULT_POLICY));
    let policy = has_policy.then(|| files::policy(&common.policy)).transpose()?;
    let mut anchors = Vec::new();
    for path in &args.root {
        anchors
            .extend(read_anchors(&files::evidence(path)?).map_err(|fault| unusable(path, fault))?);
    }
    let at = args.time.unwrap_or_else(|| SystemTime::now().into());
    let evidence = gather(args)?;
    let appraisal = evidence.inspect(policy.as_ref().map(|policy| &policy.trust), &anchors, at);
    let verdict = appraisal.verdict();

    let mut json = json!(appraisal.unverified);
    json["verdict"] = json!(if verdict.is_ok() { "accept" } else { "reject" });
    json["policy"] = json!(policy.as_ref().map(|policy| policy.digest()));
    json["checks"] = json!(appraisal.checks());
    output::report(
        common,
        &json,
        describe(&appraisal, has_policy.then_some(&common.policy), &anchors),
    )?;
    verdict.map(drop).map_err(|refusal| {
        Failure::new(Code::Refused, refusal).help(next_step(&appraisal, &evidence))
    })
}

fn next_step(appraisal: &Appraisal, evidence: &Evidence) -> &'static str {
    let failed = appraisal.checks().iter().find(|check| check.result == Finding::Fail);
    match failed.map(|check| check.name).unwrap_or_default() {
        "format" if evidence.report.is_ascii() => {
            "the file is text: decode its hex or base64 first, and give the bytes"
        }
        "format" => {
            "docs/attestation.md lists the files that each platform needs; certificates go after --cert"
        }
        "platform" | "measurement" | "hardware id" => {
            "it was judged by the policy; --no-policy applies the defaults instead"
        }
        "certificate chain" => {
            "give every certificate between the key and the root with --cert, and a root of your own with --root"
        }
        "signature" | "platform signature"
            if matches!(evidence.platform, Platform::Tpm | Platform::Cca) =>
        {
            "name the key or the CA that you trust with --root; one given with --cert is not trusted"
        }
        name if name.ends_with("validity") => {
            "for old evidence give --time, and otherwise fresh collateral"
        }
        _ => "docs/attestation.md explains each check",
    }
}

fn gather(args: &Args) -> Result<Evidence, Failure> {
    let optional = |path: &Option<PathBuf>| {
        path.as_deref().map(|path| files::evidence(path).map(Hex)).transpose()
    };
    let mut evidence = Evidence::new(args.platform, files::evidence(&args.file)?);
    (evidence.signature, evidence.event_log) =
        (optional(&args.signature)?, optional(&args.event_log)?);
    if let Some(path) = &args.pcrs {
        let not_json =
            || unusable(path, Malformed("it is not JSON like {\"sha256\": {\"0\": \"…\"}}"));
        evidence.pcrs = files::json(path, |_| not_json())
            .map_err(|failure| if path.is_file() { not_json() } else { failure })?;
    }
    for path in args.collateral.iter().chain(&args.cert) {
        evidence
            .collateral
            .add_file(&files::evidence(path)?)
            .map_err(|fault| unusable(path, fault))?;
    }
    Ok(evidence)
}

fn unusable(path: &Path, fault: Malformed) -> Failure {
    Failure::new(Code::Refused, format_args!("{} cannot be used: {fault}", path.display()))
        .help("see `cloister verify evidence --help`")
}

fn describe(appraisal: &Appraisal, policy: Option<&Path>, anchors: &[Anchor]) -> String {
    let (claims, mut text) = (&appraisal.unverified, String::new());
    for check in appraisal.checks() {
        let result = match check.result {
            Finding::Pass => "pass",
            Finding::Fail => "FAIL",
            Finding::Skipped => "skip",
        };
        let _ = writeln!(text, "{result}  {}", check.to_string().replace('\n', "\n    "));
    }
    let judged_by = policy.map_or("the defaults, which take any measurement".into(), |path| {
        path.display().to_string()
    });
    let verdict = if appraisal.verdict().is_ok() { "accept" } else { "reject" };
    let _ = write!(
        text,
        "\nverdict      {verdict}, by {judged_by}\nmeasurement  {}\nreport data  {}\nhardware id  {}\ndebug        {}\n",
        claims.measurement, claims.report_data, claims.hardware_id, claims.debug
    );
    if appraisal.verdict().is_ok() && policy.is_none() {
        text += &suggestion(claims, anchors);
    }
    text
}

fn suggestion(claims: &Claims, anchors: &[Anchor]) -> String {
    let unquoted = claims
        .platform
        .code_registers()
        .iter()
        .filter(|name| !claims.registers.contains_key(**name));
    if let names @ [_, ..] = &unquoted.copied().collect::<Vec<_>>()[..] {
        return format!(
            "\nA policy must also pin {}, which this does not show.\n",
            names.join(", ")
        );
    }
    let mut table = format!("[trust.{}]\nmeasurements = [{}]\n", claims.platform, claims.pin());
    if let Some(paravisor) = claims.details.get("snp_measurement") {
        table += &format!(
            "# The paravisor. Any SEV-SNP guest could have vouched for the key, so know this one too.\nsnp.measurements = [{paravisor}]\n"
        );
    } else if !anchors.is_empty() {
        let key = if matches!(claims.platform, Platform::Tpm | Platform::Cca) {
            "roots"
        } else {
            "# Only if this is not the vendor's own root:\ninsecure_roots"
        };
        let roots: Vec<_> = anchors.iter().map(|anchor| format!("'''\n{anchor}'''")).collect();
        table += &format!("{key} = [{}]\n", roots.join(", "));
    }
    format!("\nIf you know what it runs, a policy accepts it with:\n{table}")
}
