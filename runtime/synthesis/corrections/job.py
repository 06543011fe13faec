"""The kind of job that corrects a run's hacks."""

from pkgutil import resolve_name

from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.synthesis.corrections.options import CorrectionOptions
from runtime.synthesis.output import SynthesisResult


async def run(job: JobContext, options: CorrectionOptions) -> SynthesisResult:
    """Makes a demonstration from each hack that can be corrected. It loads no weights."""
    # By path, because it loads transformers, and the server imports every kind of job for its types.
    return await resolve_name("runtime.synthesis.corrections.making:make_corrections")(job, options)


KIND = JobKind(title="Corrections for {name}", options=CorrectionOptions, run=run, may_sample=False)
