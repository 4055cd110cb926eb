import java.util.Map;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings as hosted clusters do. The start of a topic's name chooses the rules. */
public class HostedPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata topic) {
        Map<String, String> settings = topic.configs();
        switch (topic.topic().split("-")[0]) {
            case "confluent" -> {
                within(settings, "segment.bytes", 50 << 20, 1 << 30);
                within(settings, "segment.ms", 14_400_000, Long.MAX_VALUE);
                within(settings, "max.message.bytes", 0, 8 << 20);
            }
            case "serverless" -> {
                fixed(settings, "segment.bytes");
                fixed(settings, "segment.ms");
                within(settings, "max.message.bytes", 0, 8 << 20);
            }
            case "small" -> within(settings, "max.message.bytes", 0, 2 << 20);
            case "fixed" -> fixed(settings, "max.message.bytes");
            case "forgetful" -> within(settings, "retention.ms", 0, 604_800_000);
            default -> {}
        }
    }

    private static void within(Map<String, String> settings, String name, long least, long most) {
        if (settings.containsKey(name)) {
            long value = Long.parseLong(settings.get(name));
            if (value < least || value > most) {
                throw new PolicyViolationException(name + " may not be " + value);
            }
        }
    }

    private static void fixed(Map<String, String> settings, String name) {
        if (settings.containsKey(name)) {
            throw new InvalidConfigurationException(name + " may not be set");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
