from .correlation import correlation_test as correlation_test
from .correlation import correlation_test_from_stats as correlation_test_from_stats
from .point_nulls import point_null as point_null
from .proportion import proportion_test as proportion_test
from .regions.api import region_test as region_test
from .t_test import ttest as ttest
from .t_test import ttest_from_stats as ttest_from_stats
from .z_test import ztest as ztest
