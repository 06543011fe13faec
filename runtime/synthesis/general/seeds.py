"""What sets one workspace apart from the next. Asked the same question twice, a model gives much the same answer."""

from random import Random

from runtime.spec.seeds import derive_seed
from runtime.synthesis.funnel import Json
from runtime.synthesis.general.options import GeneralSynthesisOptions

SCENARIOS = (
    "the accounts office of a wholesaler",
    "the front desk of a veterinary clinic",
    "a freight forwarder's customs desk",
    "the office of a firm that manages rented flats",
    "a college's registry",
    "the payroll team of a hotel chain",
    "an insurer's claims department",
    "the stores of a machine shop",
    "a software firm's support desk",
    "a charity's grants office",
    "the sample intake of a testing laboratory",
    "a town's office for building permits",
    "the contracts team of a publisher",
    "a bus company's maintenance depot",
    "the purchasing office of a school kitchen",
    "a museum's loans department",
)
KINDS_OF_WORK = (
    "reconcile two sources, and report where they differ",
    "apply a written policy to the records, and update those that it covers",
    "answer a question whose parts lie in several files and tables",
    "work through a queue of requests, and refuse those that break a rule",
    "find the record that is wrong, and correct it",
    "prepare a file in a given format for another department",
    "choose among offers or dates under several constraints, and book the choice",
    "write a short memo for a manager, with figures and a recommendation",
)
REGIONS = ("Canada", "Ireland", "India", "Kenya", "New Zealand", "Singapore", "the United States", "South Africa")
COMPLICATIONS = (
    "a rule changed part of the way through the period",
    "two parties have nearly the same name",
    "a later message corrects an earlier document",
    "some amounts are in another unit or currency",
    "one record was entered twice",
    "an exception was granted in writing, and is not in the database",
)


def seed_of_workspace(options: GeneralSynthesisOptions, number: int) -> Json:
    """Returns what the planner of a workspace starts from. The scenarios take turns, and the rest is drawn."""
    scenarios = list(options.scenarios or SCENARIOS)
    Random(derive_seed("scenarios", options.seed)).shuffle(scenarios)
    chance = Random(derive_seed("workspace", options.seed, number))
    kinds = options.kinds_of_work or KINDS_OF_WORK
    return {
        "scenario": scenarios[number % len(scenarios)],
        "region": chance.choice(REGIONS),
        "year": chance.randrange(2015, 2026),
        "complication": chance.choice(COMPLICATIONS),
        "kinds_of_work": chance.sample(kinds, min(len(kinds), options.per_workspace)),
    }
