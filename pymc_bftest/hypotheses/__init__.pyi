from .default_tests.correlation import correlation_test as correlation_test
from .default_tests.correlation import correlation_test_from_stats as correlation_test_from_stats
from .default_tests.proportion import proportion_test as proportion_test
from .default_tests.t_test import ttest as ttest
from .default_tests.t_test import ttest_from_stats as ttest_from_stats
from .default_tests.z_test import ztest as ztest
from .point_nulls.api import point_null as point_null
from .regions.api import region_test as region_test
